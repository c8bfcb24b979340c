/* Sorts 0..999 into kinds. Every count of it can be worked out by hand. */
#include <stdio.h>

#define KEEP __attribute__((noinline))

volatile long sink;

static inline __attribute__((always_inline)) long twice(long x)
{
    return sink = 2 * x; /* inlined */
}

KEEP long common(long x)
{
    return twice(x);
}

KEEP long rare(long x)
{
    return sink = x / 3;
}

KEEP long never(long x)
{
    if (x > 5)
        sink = 1;
    return x;
}

long (*volatile kinds[])(long) = {common, rare, never};

KEEP long tally(long count)
{
    long sum = 0;
    for (long i = 0; i < count; i++) {
        if (i % 10 == 0)
            sum += rare(i); /* a tenth */
        else
            sum += common(i); /* the rest */
        if (sink < 0)
            sum += never(i); /* unreached */
        sum += kinds[i % 4 == 0](i); /* indirect */
    }
    return sum;
}

int main(int argc, char **argv)
{
    printf("%ld\n", tally(1000L * argc));
    return !argv[0];
}
