/* usage: exceptions ROUNDS [crash]
 *
 * Each round takes a page fault in mid-block, a signal from kill(), and a SIGSEGV whose handler
 * skips the faulting store. With "crash", it ends with an unhandled SIGSEGV in doomed().
 */
#include "freestanding.h"

enum { SIGUSR1 = 10, SIGSEGV = 11, SA_SIGINFO = 4, MAX_ROUNDS = 256 };
/* The index of the saved PC in a ucontext_t, seen as an array of long. */
enum { SAVED_PC = 55 };

static volatile char pages[MAX_ROUNDS][4096];
static volatile long *volatile nowhere;
volatile long result;

KEEP void touch(long page)
{
    result += 1;
    pages[page][0] = 1;
    result += 2;
}

KEEP void on_signal(void) { result += 3; }

KEEP void on_fault(int signal, void *info, long *context) { context[SAVED_PC] += 4; }

KEEP void fault(void)
{
    result += 4;
    *nowhere = 0;
    result += 5;
}

KEEP void doomed(void)
{
    *nowhere = 1;
    result += 6;
}

KEEP void last_words(void)
{
    doomed();
    result += 7;
}

static void handle(long signal, void *handler)
{
    long action[4] = { (long)handler, SA_SIGINFO, 0, 0 };
    system_call(SYS_RT_SIGACTION, signal, (long)action, 0, 8);
}

int main(int argc, char **argv)
{
    long rounds = argc > 1 ? number(argv[1]) : 1;
    handle(SIGUSR1, on_signal);
    handle(SIGSEGV, on_fault);
    for (long round = 0; round < rounds; round++) {
        touch(round % MAX_ROUNDS);
        system_call(SYS_KILL, system_call(SYS_GETPID, 0, 0, 0, 0), SIGUSR1, 0, 0);
        fault();
    }
    system_call(SYS_WRITE, 1, (long)"done\n", 5, 0);
    if (argc > 2) {
        handle(SIGSEGV, 0);
        last_words();
    }
    return 0;
}
