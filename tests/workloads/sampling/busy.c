/* Work whose profile and counts are known beforehand.
 *
 *   busy spin MS [DEPTH]   uses MS of CPU time, 3/4 in heavy and 1/4 in light, under DEPTH frames
 *   busy faults PAGES      touches PAGES fresh pages, and so does a child that it forks
 *   busy crash PAGES       touches PAGES fresh pages, and dies by SIGSEGV without a core dump
 *   busy threads MS        spins in two threads named "worker", after printing "ready"
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noipa))

static volatile unsigned long sink;

KEEP void heavy(void)
{
    for (unsigned long i = 0, x = sink; i < 300000; i++)
        sink = x = x * x + 3;
}

KEEP void light(void)
{
    for (unsigned long i = 0, x = sink; i < 100000; i++)
        sink = x = x * x + 5;
}

KEEP void spin(long milliseconds)
{
    struct timespec used;
    do {
        heavy();
        light();
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    } while (used.tv_sec * 1000 + used.tv_nsec / 1000000 < milliseconds);
}

KEEP void descend(long depth, long milliseconds)
{
    volatile char frame[64] = {0};
    if (depth > 0)
        descend(depth - 1, milliseconds);
    else
        spin(milliseconds);
    sink += frame[0];
}

KEEP void touch(long pages)
{
    long size = sysconf(_SC_PAGESIZE);
    volatile char *memory = mmap(0, pages * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, pages * size, MADV_NOHUGEPAGE);
    for (long page = 0; page < pages; page++)
        memory[page * size] = 1;
}

static void *worker(void *milliseconds)
{
    spin((long)milliseconds);
    return 0;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    long amount = atol(argv[2]);
    if (!strcmp(argv[1], "spin")) {
        descend(argc > 3 ? atol(argv[3]) : 0, amount);
    } else if (!strcmp(argv[1], "faults")) {
        pid_t child = fork();
        touch(amount);
        if (child)
            waitpid(child, 0, 0);
    } else if (!strcmp(argv[1], "crash")) {
        touch(amount);
        prctl(PR_SET_DUMPABLE, 0);
        raise(SIGSEGV);
    } else {
        pthread_t threads[2];
        for (int i = 0; i < 2; i++) {
            pthread_create(&threads[i], 0, worker, (void *)amount);
            pthread_setname_np(threads[i], "worker");
        }
        puts("ready");
        fflush(stdout);
        for (int i = 0; i < 2; i++)
            pthread_join(threads[i], 0);
    }
    return 0;
}
