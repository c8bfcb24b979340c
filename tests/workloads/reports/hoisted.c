// At -O2, GCC loads the constant of `unreached` before the loop, where it always runs.

volatile int state;

static inline void reached(void) {
    state++;
}

static void unreached(void) {
    state = 7;
}

int main(int argc, char **argv) {
    (void)argv;
    for (int i = 0; i < 10 * argc; i++) {
        reached();
        if (argc > 5)
            unreached();
        if (argc < 6)
            reached();
    }
    return 0;
}
