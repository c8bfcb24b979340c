/* The start-up code and system calls of an AArch64 program that has no C library. */

#define KEEP __attribute__((noinline, noipa))

enum {
    SYS_WRITE = 64,
    SYS_NANOSLEEP = 101,
    SYS_SCHED_SETAFFINITY = 122,
    SYS_KILL = 129,
    SYS_RT_SIGACTION = 134,
    SYS_GETPID = 172,
};

static inline long system_call(long number, long a, long b, long c, long d)
{
    register long x8 __asm__("x8") = number;
    register long x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c, x3 __asm__("x3") = d;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
}

static inline long move_to_cpu(long cpu)
{
    unsigned long mask = 1UL << cpu;
    return system_call(SYS_SCHED_SETAFFINITY, 0, sizeof mask, (long)&mask, 0);
}

static inline long number(const char *text)
{
    long value = 0;
    while (*text)
        value = 10 * value + (*text++ - '0');
    return value;
}

__asm__(".text\n"
        ".globl _start\n"
        ".type _start, %function\n"
        "_start:\n"
        "    ldr x0, [sp]\n"
        "    add x1, sp, 8\n"
        "    bl main\n"
        "    mov x8, 94\n"
        "    svc 0\n"
        ".size _start, . - _start\n");
