// Ends badly, in the way that its argument names.

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

static volatile long total;
static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER;

static inline void poke(volatile int *where) {
    *where = 7; // The faulting line.
}

KEPT void spin(int rounds) {
    for (int round = 0; round < rounds; round++)
        total += round;
}

KEPT void update(int *where) {
    poke(where);
    total++;
}

KEPT void notify(void (*listener)(void)) {
    spin(500);
    listener();
    total++;
}

KEPT void log_and_raise(int number) {
    spin(100);
    signal(number, SIG_DFL);
    raise(number);
}

KEPT void log_and_exit(int number) {
    spin(100);
    _exit(number);
}

KEPT void *want_lock(void *unused) {
    pthread_mutex_lock(&first);
    return unused;
}

KEPT void *want_input(void *unused) {
    int ends[2];
    char byte;
    if (pipe(ends) == 0)
        total += read(ends[0], &byte, 1);
    return unused;
}

KEPT void hang(void) {
    pthread_t locker, reader;
    pthread_mutex_lock(&first);
    pthread_create(&locker, NULL, want_lock, NULL);
    pthread_create(&reader, NULL, want_input, NULL);
    pthread_join(locker, NULL);
    total++;
}

int main(int count, char **words) {
    const char *way = words[count - 1];
    if (!strcmp(way, "raise") || !strcmp(way, "exit")) {
        signal(SIGSEGV, way[0] == 'r' ? log_and_raise : log_and_exit);
        update(NULL);
    } else if (!strcmp(way, "wild")) {
        notify((void (*)(void))0x4141414140);
    } else if (!strcmp(way, "child")) {
        if (fork() == 0)
            update(NULL);
        wait(NULL);
    } else if (!strcmp(way, "hang")) {
        hang();
    }
    return 0;
}
