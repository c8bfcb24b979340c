// void ExecuteNterpImpl(const void *bytecode, void (*callee)(void))
// Its frame is described as that of ART's interpreter is: the frame's address is read through x25,
// and an expression that begins with "DEX1" gives the address of the bytecode, which is in x22.
    .text
    .global ExecuteNterpImpl
    .type ExecuteNterpImpl, %function
ExecuteNterpImpl:
    .cfi_startproc
    stp x29, x30, [sp, -32]!
    .cfi_def_cfa_offset 32
    .cfi_offset x29, -32
    .cfi_offset x30, -24
    stp x22, x25, [sp, 16]
    .cfi_offset x22, -16
    .cfi_offset x25, -8
    mov x22, x0
    mov x29, 0
    mov x9, sp
    stur x9, [sp, -8]
    mov x25, sp
    .cfi_remember_state
    // The CFA is *(x25 - 8) + 32.
    .cfi_escape 0x0f, 5, 0x89, 0x78, 0x06, 0x23, 32
    // The value of x0 is x22, after "DEX1" is pushed and dropped.
    .cfi_escape 0x16, 0, 8, 0x0c, 0x44, 0x45, 0x58, 0x31, 0x13, 0x86, 0
    sub sp, sp, 48
    blr x1
    mov sp, x25
    .cfi_restore_state
    ldp x22, x25, [sp, 16]
    ldp x29, x30, [sp], 32
    .cfi_restore x22
    .cfi_restore x25
    .cfi_restore x29
    .cfi_restore x30
    .cfi_def_cfa_offset 0
    ret
    .cfi_endproc
    .size ExecuteNterpImpl, . - ExecuteNterpImpl
