// A library whose function `run` calls NAME, COUNT times.
static volatile long total;

__attribute__((noipa)) static void NAME(void) { total += COUNT; }

void run(void) {
    for (int i = 0; i < COUNT; i++) NAME();
}
