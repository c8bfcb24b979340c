// The sample app's native library. It has no relocations, so it runs straight from the APK.

#define WORK(name) \
    __attribute__((noipa)) static void name(void) { \
        for (volatile int step = 0; step < 200000; step++) {} \
    }

WORK(load_assets)
WORK(step_physics)
WORK(draw_frame)
WORK(sync_scores)

typedef void Native(void);

Native *native_method(int number) {
    return number == 0 ? load_assets : number == 1 ? step_physics : number == 2 ? draw_frame : sync_scores;
}
