// Calls `leaf` a known number of times from several threads or processes.
//
// usage: parallel threads|sleepers|serial|fork|forkser|exec|namespace WORKERS CALLS
//
// Each worker makes CALLS calls. The workers of `serial` and `forkser` run one after the other.
// `namespace` has a single worker, which is the first process of a new PID namespace.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

static volatile long total;
static long calls;

KEEP void leaf(void) { total++; }

KEEP void *work(void *naps) {
    for (long call = 0; call < calls; call++) {
        leaf();
        if (naps && call % (calls / 10) == 0) usleep(300);
    }
    return NULL;
}

static void run_threads(int workers, int one_by_one, void *naps) {
    pthread_t threads[workers];
    for (int i = 0; i < workers; i++) {
        if (pthread_create(&threads[i], NULL, work, naps)) exit(1);
        if (one_by_one) pthread_join(threads[i], NULL);
    }
    for (int i = 0; i < workers && !one_by_one; i++) pthread_join(threads[i], NULL);
}

static void run_processes(int workers, int one_by_one, char **command) {
    for (int i = 0; i < workers; i++) {
        if (fork() == 0) {
            if (command) execv(command[0], command);
            work(NULL);
            _exit(0);
        }
        if (one_by_one) wait(NULL);
    }
    while (wait(NULL) > 0) continue;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    const char *mode = argv[1];
    int workers = atoi(argv[2]);
    calls = atol(argv[3]);
    char *alone[] = {argv[0], "alone", "1", argv[3], NULL};

    if (!strcmp(mode, "alone")) work(NULL);
    else if (!strcmp(mode, "threads")) run_threads(workers, 0, NULL);
    else if (!strcmp(mode, "sleepers")) run_threads(workers, 0, &calls);
    else if (!strcmp(mode, "serial")) run_threads(workers, 1, NULL);
    else if (!strcmp(mode, "fork")) run_processes(workers, 0, NULL);
    else if (!strcmp(mode, "forkser")) run_processes(workers, 1, NULL);
    else if (!strcmp(mode, "exec")) run_processes(workers, 0, alone);
    else if (!strcmp(mode, "namespace") && !unshare(CLONE_NEWPID)) run_processes(1, 0, NULL);
    else return 2;
    return 0;
}
