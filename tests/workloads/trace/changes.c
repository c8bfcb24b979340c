// Runs code that is not, or is no longer, the code in its file.
//
// usage: changes plain|patch|protect|move|generate
//        changes plug-ins|overwrite|replace LIBRARY...
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#ifndef CALLEE
#define CALLEE first
#endif

#define KEEP __attribute__((noipa))
#define PAGE 4096
#define RET 0xd65f03c0

static volatile long total;

KEEP void first(void) { total += 1; }
KEEP void second(void) { total += 2; }
__attribute__((noipa, aligned(PAGE))) void victim(void) { total += 3; }
__attribute__((noipa, aligned(PAGE))) void end_of_page(void) {}

static void make_return(uint32_t *writable, void *executable) {
    *writable = RET;
    __builtin___clear_cache(executable, (char *)executable + 4);
}

static int run_library(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library) return 1;
    ((void (*)(void))dlsym(library, "run"))();
    return dlclose(library);
}

static int copy(const char *from, const char *to) {
    int source = open(from, O_RDONLY), target = open(to, O_WRONLY | O_CREAT | O_TRUNC, 0700);
    return sendfile(target, source, NULL, 1 << 20) <= 0 || close(source) || close(target);
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "plain";
    int both = PROT_READ | PROT_WRITE, code = PROT_READ | PROT_EXEC;
    if (!strcmp(mode, "patch") || !strcmp(mode, "protect")) {
        if (mprotect(victim, PAGE, !strcmp(mode, "patch") ? both | code : both)) return 1;
        make_return((uint32_t *)victim, victim);
        if (mprotect(victim, PAGE, code)) return 1;
    } else if (!strcmp(mode, "move")) {
        int file = open(argv[0], O_RDONLY);
        void *from = mmap(NULL, PAGE, code, MAP_PRIVATE, file, 0);
        void *to = mmap(NULL, PAGE, code, MAP_PRIVATE, file, PAGE);
        if (mremap(from, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, to) != to) return 1;
    } else if (!strcmp(mode, "generate")) {
        int file = open("/tmp", O_RDWR | O_TMPFILE, 0700);
        if (ftruncate(file, PAGE)) return 1;
        void *executable = mmap(NULL, PAGE, code, MAP_SHARED, file, 0);
        make_return(mmap(NULL, PAGE, both, MAP_SHARED, file, 0), executable);
        ((void (*)(void))executable)();
        sleep(2);
    } else if (!strcmp(mode, "plug-ins")) {
        for (int turn = 0; turn < 10; turn++)
            if (run_library(argv[2 + turn % (argc - 2)])) return 1;
    } else if (!strcmp(mode, "overwrite") || !strcmp(mode, "replace")) {
        // Each library gets one name in turn, faster than the times of a file can show.
        for (int library = 2; library < argc; library++) {
            if (!strcmp(mode, "replace")) unlink("./plug-in");
            if (copy(argv[library], "./plug-in") || run_library("./plug-in")) return 1;
        }
    }
    for (int i = 0; i < 100; i++) CALLEE();
    return 0;
}
