// Prints the stack as the guest's own unwinder sees it, for comparison with the traced one.

#include <execinfo.h>
#include <stdio.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
// Keeps the call before it from becoming a tail call.
#define AFTER() __asm__ volatile("")

#ifdef __cplusplus
extern "C"
#endif
KEEP void probe(void) {
    void *frames[64];
    char line[1200];
    int count = backtrace(frames, 64);
    int length = sprintf(line, "probe %d %p", gettid(), (void *)probe);
    for (int i = 0; i < count; i++) length += sprintf(line + length, " %p", frames[i]);
    line[length++] = '\n';
    if (write(1, line, length) != length) _exit(1);
}
