// Runs a loop from places other than its own file. The first argument chooses the place.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <time.h>
#include <unistd.h>

#define PAGE 65536
#define CODE_LEN 256

typedef void Loop(long);

// It needs no relocation and has a page to itself, so it can be copied.
__attribute__((noinline, aligned(PAGE), section("apart"))) void hot(long count) {
    for (volatile long i = 0; i < count; i++) {}
}
__asm__(".pushsection apart, \"ax\"\n.subsection 1\n.balign 65536\n.popsection");

static void run(Loop *loop, long milliseconds) {
    clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000);
    while (clock() < end) loop(1000000);
}

static Loop *generate(void) {
    char *code = mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, hot, CODE_LEN);
    mprotect(code, PAGE, PROT_READ | PROT_EXEC);
    return (Loop *)code;
}

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void announce(int dump, Loop *code, const char name[8], uint64_t index) {
    struct {
        uint32_t kind, len;
        uint64_t time;
        uint32_t pid, tid;
        uint64_t address, start, code_len, index;
    } load = {0, sizeof load + 8 + CODE_LEN, now(), getpid(), getpid(), (uintptr_t)code, (uintptr_t)code, CODE_LEN, index};
    write(dump, &load, sizeof load);
    write(dump, name, 8);
    // The agent looks in between, and finds only a part of the record.
    usleep(index ? 600000 : 0);
    write(dump, code, CODE_LEN);
}

static void with_jitdump(void) {
    char path[32];
    sprintf(path, "jit-%d.dump", getpid());
    int dump = open(path, O_CREAT | O_RDWR, 0644);
    struct {
        uint32_t magic, version, len, machine, padding, pid;
        uint64_t time, flags;
    } header = {0x4a695444, 1, sizeof header, 0, 0, getpid(), now(), 0};
    write(dump, &header, sizeof header);
    mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, dump, 0);
    for (int index = 0; index < 2; index++) {
        Loop *code = generate();
        announce(dump, code, index ? "second\0" : "first\0\0", index);
        run(code, 150);
    }
    unlink(path);
}

// The map is written last, as Java's is.
static void with_symbol_map(void) {
    Loop *code = generate();
    run(code, 300);
    char path[32];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx %x generated\n", (long)code, CODE_LEN);
    fclose(map);
}

static int copy_to_memfd(const char *path) {
    int memory = memfd_create("copy", 0);
    sendfile(memory, open(path, O_RDONLY), 0, 1 << 24);
    return memory;
}

// With `reuse`, the place of the text gets other code, which must not get its name.
static void move_text(int reuse) {
    char *copy = mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(copy + reuse * CODE_LEN, hot, PAGE - reuse * CODE_LEN);
    mremap(copy, PAGE, PAGE, MREMAP_FIXED | MREMAP_MAYMOVE, hot);
    mprotect(hot, PAGE, PROT_READ | PROT_EXEC);
}

int main(int argc, char **argv, char **environment) {
    const char *place = argv[1];
    if (!strcmp(place, "jitdump")) {
        with_jitdump();
    } else if (!strcmp(place, "map")) {
        with_symbol_map();
    } else if (!strcmp(place, "memfd")) {
        argv[1] = "file";
        return fexecve(copy_to_memfd(argv[0]), argv, environment);
    } else if (!strcmp(place, "library")) {
        char path[32];
        sprintf(path, "/proc/self/fd/%d", copy_to_memfd(argv[2]));
        run(dlsym(dlopen(path, RTLD_NOW), "hot"), 300);
    } else if (!strcmp(place, "reused")) {
        move_text(1);
        run((Loop *)((char *)hot + CODE_LEN), 300);
    } else if (!strcmp(place, "moved")) {
        move_text(0);
        puts("moved");
        fflush(stdout);
        run(hot, argc > 2 ? 600000 : 300);
    } else {
        run(hot, 300);
    }
}
