// Runs `work` inside two signal handlers, one for each layout of the kernel's signal frame.
#include <signal.h>

void work(void);

volatile int handled;

static void inner(int number) {
    work();
    handled += number;
}

static void outer(int number, siginfo_t *info, void *context) {
    raise(SIGUSR2);
    handled += number;
}

int main(void) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = outer, .sa_flags = SA_SIGINFO}, 0);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = inner}, 0);
    raise(SIGUSR1);
    return !handled;
}
