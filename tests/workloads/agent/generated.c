/* usage: generated COUNT
 *
 * Writes a function into anonymous memory, names it in perf-PID.map, calls it COUNT times, prints
 * "ready", and waits to be ended.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    /* add x0, x0, #1; add x0, x0, #1; ret */
    static const uint32_t code[] = {0x91000400, 0x91000400, 0xd65f03c0};
    char *memory = mmap(0, 1 << 20, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *start = memory + 0x30040, name[64];
    memcpy(start, code, sizeof code);
    __builtin___clear_cache(start, start + sizeof code);

    snprintf(name, sizeof name, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(name, "w");
    fprintf(map, "%lx %zx add_two\n", (unsigned long)start, sizeof code);
    fclose(map);

    for (long i = argc > 1 ? atol(argv[1]) : 0; i > 0; i--)
        ((long (*)(long))start)(i);
    fputs("ready\n", stderr);
    pause();
}
