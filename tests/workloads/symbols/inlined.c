/* Two levels of inlining, with a real call from the inner one. The argument is the repeat count. */
#include <stdlib.h>

volatile unsigned long sink;

__attribute__((noinline)) void called(unsigned long i) { sink ^= i; }

static inline __attribute__((always_inline)) void inner(unsigned long i)
{
    sink += i * i;
    called(i);
    if (i == (unsigned long)-1 / 2)
        sink = 0;
}

static inline __attribute__((always_inline)) void outer(unsigned long i)
{
    sink += 3;
    inner(i);
}

__attribute__((noinline)) void hot(unsigned long count)
{
    for (unsigned long i = 0; i < count; i++)
        outer(i);
}

static inline __attribute__((always_inline)) void store(volatile int *place) { *place = 1; }

__attribute__((noinline)) void crash(volatile int *place)
{
    store(place);
    sink++;
}

int main(int argc, char **argv)
{
    hot(argc > 1 ? strtoul(argv[1], 0, 10) : 1000);
    if (argc > 2)
        crash((volatile int *)argv[argc]);
    return 0;
}
