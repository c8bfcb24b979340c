/* With --gc-sections, the linker drops a function that is longer than all that lies before main. */

volatile long sink;

void unused(void)
{
    __asm__(".rept 8192; nop; .endr");
    sink = 1;
}

static inline __attribute__((always_inline)) void twice(long x)
{
    sink = 2 * x;
}

int main(int argc, char **argv)
{
    twice(argc);
    return 0;
}
