# The sample app's bytecode. Nothing runs it: the interpreter only points at each method's constant.
.class public Lcom/example/Shop;
.super Ljava/lang/Object;

.field static final TAX:I = 20
.field private items:I

.method public constructor <init>()V
    .registers 1
    invoke-direct {p0}, Ljava/lang/Object;-><init>()V
    return-void
.end method

.method static native physics()V
.end method

.method public checkOut()V
    .registers 2
    const v0, 0x5eed0001
    return-void
.end method

.method private static total(I)I
    .registers 2
    const v0, 0x5eed0002
    return v0
.end method
