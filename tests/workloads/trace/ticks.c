/* usage: ticks
 *
 * Never sleeps and never ends. Calls tick() 100 times a second, and prints a line each time.
 */
#include <stdio.h>
#include <time.h>

static long hundredths(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 100 + now.tv_nsec / 10000000;
}

__attribute__((noinline)) void tick(void)
{
    puts("tick");
    fflush(stdout);
}

int main(void)
{
    for (long ticks = hundredths();; ticks++) {
        while (hundredths() <= ticks)
            for (volatile int i = 0; i < 2000; i++) {}
        tick();
    }
}
