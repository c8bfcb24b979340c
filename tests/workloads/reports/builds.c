// One program in several builds, for comparisons. The macros choose the build.
// With an argument, it crashes before its main work.

#ifndef ROUNDS
#define ROUNDS 3000
#endif
#ifndef NAME
#define NAME work
#endif
#ifndef STEP
#define STEP noinline
#endif

volatile long sum;

static inline __attribute__((STEP)) void step(int i) {
    sum += i;
    sum ^= i;
}

__attribute__((noinline)) void NAME(int rounds) {
    for (int i = 0; i < rounds; i++)
        step(i);
}

__attribute__((noinline)) void prepare(int rounds) {
    for (int i = 0; i < rounds; i++)
        sum -= i;
}

int main(int argc, char **argv) {
    (void)argv;
    prepare(1000);
    if (argc > 1)
        *(volatile int *)0 = 0;
    NAME(ROUNDS);
    return 0;
}
