// Every way in which C leaves a function. usage: flow [threads|crash]

#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "probe.h"

static jmp_buf plain_target;
static sigjmp_buf signal_target;
static int *volatile nowhere;

KEEP void tail_end(void) { probe(); AFTER(); }
KEEP void tail_middle(void) { tail_end(); }
KEEP void tail_start(void) { tail_middle(); }
KEEP void tail_through(void (*next)(void)) { next(); }

KEEP void odd(int n);
KEEP void even(int n) { n ? odd(n - 1) : tail_end(); }
KEEP void odd(int n) { even(n - 1); }

KEEP void recurse(int n) {
    n ? recurse(n - 1) : probe();
    if (n == 3) probe();
    AFTER();
}

KEEP int compare(const void *a, const void *b) {
    probe();
    return *(const int *)a - *(const int *)b;
}

KEEP void sort(void) {
    int values[] = {3, 1, 2};
    qsort(values, 3, sizeof *values, compare);
}

KEEP void leap(void) { longjmp(plain_target, 1); }

// The frame that called setjmp is not the nearest of its function.
KEEP void descend(int n) {
    if (n == 3 && setjmp(plain_target)) probe();
    else n ? descend(n - 1) : leap();
    AFTER();
}

KEEP void on_signal(int number) { probe(); AFTER(); }
KEEP void on_fault(int number) { probe(); siglongjmp(signal_target, 1); }
KEEP void fault(void) { AFTER(); *nowhere = 1; }

KEEP void signals(void) {
    signal(SIGUSR1, on_signal);
    signal(SIGUSR2, on_signal);
    raise(SIGUSR1);
    probe();

    // Two at once, of which the second comes as the first one's handler returns.
    struct sigaction action = {.sa_handler = on_signal};
    sigset_t before;
    sigfillset(&action.sa_mask);
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGUSR2, &action, NULL);
    sigprocmask(SIG_BLOCK, &action.sa_mask, &before);
    raise(SIGUSR1);
    raise(SIGUSR2);
    sigprocmask(SIG_SETMASK, &before, NULL);
    probe();

    signal(SIGSEGV, on_fault);
    if (!sigsetjmp(signal_target, 1)) fault();
    probe();
    AFTER();
}

KEEP void move_to(int cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof set, &set)) exit(1);
}

// Changes cluster at every level, always at the same address.
KEEP void bounce(int n, int cpu) {
    move_to((cpu + 2 * n) % 4);
    probe();
    if (n) bounce(n - 1, cpu);
    move_to((cpu + 2 * n + 2) % 4);
    probe();
    AFTER();
}

static int main_has_exited(void) {
    char text[256] = "";
    int file = open("/proc/self/stat", O_RDONLY);
    if (read(file, text, sizeof text - 1) < 0) exit(1);
    close(file);
    return strstr(text, ") Z ") != NULL;
}

KEEP void *worker(void *cpu) {
    while (!main_has_exited()) usleep(100000);
    bounce(5, (long)cpu);
    exit(0);
}

KEEP void doomed(int n) {
    n ? doomed(n - 1) : fault();
    AFTER();
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    if (!strcmp(mode, "crash")) {
        doomed(2);
    } else if (!strcmp(mode, "threads")) {
        pthread_t thread;
        // One after the other, handing over on one CPU: the driver can lose the trace of CPUs that
        // start or stop on a sink at once, and --stall would wake a thread that only waits.
        bounce(5, 0);
        pthread_create(&thread, NULL, worker, (void *)1);
        syscall(SYS_exit, 0);
    } else {
        tail_start();
        tail_through(tail_end);
        even(1000);
        recurse(6);
        sort();
        descend(5);
        signals();
    }
    probe();
    return 0;
}
