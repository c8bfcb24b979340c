/* Three loops that differ in what SPE sees of them.
 *
 * usage: memory ROUNDS
 *
 * `stride` reads a new page and cache line each time, `tally` updates one word, and `guess` has a
 * branch that goes either way at random. */
#include "freestanding.h"

volatile long large[1 << 20];
volatile long counter;

KEEP long stride(long rounds)
{
    long sum = 0;
    for (long i = 0; i < rounds; i++)
        sum += large[i * 4168 % (1 << 20)];
    return sum;
}

KEEP void tally(long rounds)
{
    for (long i = 0; i < rounds; i++)
        counter += i;
}

KEEP long guess(long rounds)
{
    unsigned long state = 1;
    for (long i = 0; i < rounds; i++) {
        state = state * 6364136223846793005UL + 1442695040888963407UL;
        if (state >> 63)
            __asm__ volatile("nop");
    }
    return state;
}

int main(int argc, char **argv)
{
    long rounds = argc > 1 ? number(argv[1]) : 0;
    stride(rounds);
    tally(rounds);
    guess(rounds);
    return 0;
}
