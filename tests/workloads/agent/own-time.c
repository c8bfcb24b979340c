/* usage: own-time COMMAND...
 *
 * Runs COMMAND, and prints the CPU time of its own threads in milliseconds, without its children's,
 * and its peak resident memory in KiB.
 */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    pid_t pid = argc > 1 ? fork() : -1;
    if (pid == 0) {
        dup2(2, 1);
        execvp(argv[1], argv + 1);
        _exit(127);
    }
    siginfo_t info;
    clockid_t clock;
    struct timespec time;
    struct rusage usage;
    int status;
    /* A process's clock can be read until the process is reaped. */
    if (pid < 0 || waitid(P_PID, pid, &info, WEXITED | WNOWAIT) || clock_getcpuclockid(pid, &clock)
        || clock_gettime(clock, &time) || wait4(pid, &status, 0, &usage) != pid || status)
        return 1;
    printf("%ld %ld\n", time.tv_sec * 1000 + time.tv_nsec / 1000000, usage.ru_maxrss);
    return 0;
}
