/* usage: lifecycle work|exec|leaderless|null|abort
 *
 * The less usual turns in the life of a process, which is linked dynamically.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

volatile long result;
static void (*volatile nothing)(void);

KEEP void tick(void) { result += 1; }

KEEP void work(void)
{
    for (int i = 0; i < 100; i++)
        tick();
}

KEEP void *replace(void *program)
{
    execl(program, program, "work", NULL);
    return NULL;
}

KEEP void *linger(void *unused)
{
    for (;; usleep(20000))
        work();
}

KEEP void call_nothing(void)
{
    nothing();
    result += 2;
}

KEEP void give_up(void)
{
    abort();
}

int main(int argc, char **argv)
{
    pthread_t thread;
    if (!strcmp(argv[1], "exec")) {
        pthread_create(&thread, NULL, replace, argv[0]);
        pthread_join(thread, NULL);
        return 1;
    } else if (!strcmp(argv[1], "leaderless")) {
        pthread_create(&thread, NULL, linger, NULL);
        pthread_exit(NULL);
    } else if (!strcmp(argv[1], "null")) {
        call_nothing();
    } else if (!strcmp(argv[1], "abort")) {
        give_up();
    }
    work();
    void *volatile block = malloc(argc);
    free(block);
    return 0;
}
