/* usage: walk LEGS STEPS PAUSE_MS [CPU]...
 *
 * Takes LEGS times STEPS pseudo-random steps, so that no long stretch of its execution repeats.
 * Before each leg it moves to the next CPU of the list, and after it, it sleeps. With -DOTHER,
 * different code lies at the same addresses.
 */
#include "freestanding.h"

volatile long result;

#ifdef OTHER
#define STEP(n) KEEP void other##n(unsigned long x) { result += n; if (x >> 40 & 1) result ^= x; }
#define NAME(n) other##n
#else
#define STEP(n) KEEP void step##n(unsigned long x) { if (x >> (40 + n) & 1) result += n; }
#define NAME(n) step##n
#endif

STEP(0) STEP(1) STEP(2) STEP(3) STEP(4) STEP(5) STEP(6) STEP(7)

static void (*const steps[])(unsigned long) = {
    NAME(0), NAME(1), NAME(2), NAME(3), NAME(4), NAME(5), NAME(6), NAME(7),
};

KEEP unsigned long leg(unsigned long state, long count)
{
    while (count--) {
        state = state * 6364136223846793005UL + 1442695040888963407UL;
        steps[state >> 61](state);
    }
    return state;
}

KEEP void halfway(void) { result += 1; }

KEEP void finish(void) { result += 2; }

int main(int argc, char **argv)
{
    if (argc < 4)
        return 2;
    long legs = number(argv[1]), count = number(argv[2]), pause = number(argv[3]), cpus = argc - 4;
    unsigned long state = 1;
    for (long i = 0; i < legs; i++) {
        /* This fails for a CPU that has gone offline, and the walk goes on where it is. */
        if (cpus)
            move_to_cpu(number(argv[4 + i % cpus]));
        if (i == legs / 2)
            halfway();
        state = leg(state, count);
        long time[2] = { pause / 1000, pause % 1000 * 1000000 };
        if (pause)
            system_call(SYS_NANOSLEEP, (long)time, 0, 0, 0);
    }
    finish();
    return 0;
}
