// ThinLTO imports `entry` into lto-main.c, so it must give `hot` a global name. That name has a
// hash of this file, which changes with VERSION.

volatile long sum;
volatile int version = VERSION;

static __attribute__((noinline)) void hot(int rounds) {
    for (int i = 0; i < rounds; i++)
        sum += i;
}

void entry(int rounds) {
    hot(rounds);
    hot(rounds + 1);
}
