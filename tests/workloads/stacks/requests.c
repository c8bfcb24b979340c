// Serves numbered requests, of which three are slow, each for its own reason. For each of those it
// prints `slow INDEX NANOSECONDS` by its own clock, and it prints `keeper TID` for its other thread.
//
// usage: requests [COUNT]

#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

enum { COMPUTES = 40, BLOCKS = 90, SLEEPS = 150 };

static pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER;
static sem_t asked, locked;
static volatile long total;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

KEPT void recount(int rounds) {
    for (int round = 0; round < rounds; round++)
        total += round;
}

KEPT void doze(int milliseconds) {
    usleep(milliseconds * 1000);
    total++;
}

KEPT void book(int request) {
    pthread_mutex_lock(&ledger);
    total += request;
    pthread_mutex_unlock(&ledger);
    total++;
}

KEPT void serve(int request) {
    recount(request == COMPUTES ? 100000 : 10);
    if (request == SLEEPS)
        doze(400);
    book(request);
    total++;
}

KEPT void *keep_ledger(void *unused) {
    printf("keeper %d\n", gettid());
    sem_wait(&asked);
    pthread_mutex_lock(&ledger);
    sem_post(&locked);
    doze(800);
    pthread_mutex_unlock(&ledger);
    return unused;
}

int main(int count, char **words) {
    int requests = count > 1 ? atoi(words[1]) : 200;
    setvbuf(stdout, NULL, _IOLBF, 0);
    pthread_t keeper;
    pthread_create(&keeper, NULL, keep_ledger, NULL);
    for (int request = 0; request < requests; request++) {
        if (request == BLOCKS) {
            sem_post(&asked);
            sem_wait(&locked);
        }
        long start = now();
        serve(request);
        long took = now() - start;
        if (request == COMPUTES || request == BLOCKS || request == SLEEPS)
            printf("slow %d %ld\n", request, took);
    }
    return pthread_join(keeper, NULL);
}
