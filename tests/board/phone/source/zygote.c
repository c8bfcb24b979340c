// Plays Android's zygote and the sample app. Each line "ID NAME" in /dev/zygote starts a process.
// The real libart holds both debug descriptors, and fills the one for dex files itself. Its JIT
// needs a whole runtime, so this program adds the entries for compiled code.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

typedef void Native(void);
typedef struct Entry {
    struct Entry *next, *previous;
    const void *file;
    uint64_t size, time;
    uint32_t changes;
} Entry;
typedef struct {
    uint32_t version, action;
    Entry *relevant, *head;
    char magic[8];
    uint32_t flags, descriptor_size, entry_size;
    _Atomic uint32_t changes;
    uint64_t time;
} Descriptor;
typedef struct {
    char *bytes;
    uint64_t size;
} Member;

void ExecuteNterpImpl(const void *bytecode, Native *callee);

static void *art;
static Member apk, dex;
static Native *native;
static const void *check_out_code, *total_code;

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

// Finds a stored file of the APK by its local header, which ends with its name and some padding.
static Member member(const char *name) {
    char *at = memmem(apk.bytes, apk.size, name, strlen(name));
    if (!at) errx(1, "the APK lacks %s", name);
    return (Member){at + strlen(name) + *(uint16_t *)(at - 2), *(uint32_t *)(at - 8)};
}

// Describes the code at JIT_ADDRESS as another method. ART's files have no program headers.
static void compile(const char *name) {
    Descriptor *list = dlsym(art, "__jit_debug_descriptor");
    Member elf = member(name);
    Elf64_Ehdr *copy = memcpy(malloc(elf.size), elf.bytes, elf.size);
    copy->e_phnum = copy->e_phoff = 0;
    Entry *entry = malloc(sizeof *entry);
    *entry = (Entry){.next = list->head, .file = copy, .size = elf.size, .time = now()};
    list->changes++;
    list->head = list->relevant = entry;
    list->time = entry->time;
    list->changes++;
}

// Finds the bytecode of a method by the constant that it loads.
static const void *bytecode(uint32_t constant) { return memmem(dex.bytes, dex.size, &constant, 4); }

// With -O2 these are tail calls, so that no frame of this program lies between two methods.
static void call_compiled(void) { ((void (*)(Native *))JIT_ADDRESS)(native); }
static void call_total(void) { ExecuteNterpImpl(total_code, call_compiled); }
static void check_out(void) { ExecuteNterpImpl(check_out_code, call_total); }

static void run_for(int milliseconds, Native *work) {
    for (uint64_t end = now() + milliseconds * 1000000ull; now() < end;) work();
}

static void run_app(int is_service) {
    int file = open("/data/app/base.apk", O_RDONLY);
    apk.size = lseek(file, 0, SEEK_END);
    apk.bytes = mmap(NULL, apk.size, PROT_READ, MAP_PRIVATE, file, 0);
    Member library = member("lib/arm64-v8a/libgame.so");
    char *base = mmap(NULL, library.size, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, library.bytes - apk.bytes);
    Native *(*native_method)(int) = (void *)(base + ((Elf64_Ehdr *)base)->e_entry);
    while (is_service) native_method(3)();
    run_for(1000, native_method(0));

    dex = member("classes.dex");
    struct { void *methods; Member data; } dex_file = {NULL, dex};
    void (*add_dex)(void *, void *) = dlsym(art, "_ZN3art24AddNativeDebugInfoForDexEPNS_6ThreadEPKNS_7DexFileE");
    add_dex(NULL, &dex_file);
    check_out_code = bytecode(0x5eed0001);
    total_code = bytecode(0x5eed0002);

    Member code = member("assets/compiled.bin");
    int cache = memfd_create("jit-cache", 0);
    if (write(cache, code.bytes, code.size) < 0 || ftruncate(cache, 1 << 20)) err(1, "jit-cache");
    mmap((void *)JIT_ADDRESS, 1 << 20, PROT_READ | PROT_EXEC, MAP_SHARED | MAP_FIXED, cache, 0);
    for (int round = 0;; round++) {
        compile(round % 2 ? "assets/paint.elf" : "assets/move.elf");
        native = native_method(1 + round % 2);
        run_for(400, check_out);
    }
}

int main(int count, char **words) {
    char name[64];
    size_t room = words[count - 1] + strlen(words[count - 1]) - words[0];
    strncpy(words[0], "zygote64", room);
    signal(SIGCHLD, SIG_IGN);
    art = dlopen("/apex/com.android.art/lib64/libart.so", RTLD_LAZY);
    if (!art) errx(1, "%s", dlerror());
    FILE *requests = fopen("/dev/zygote", "r+");
    for (int id; fscanf(requests, "%d %63s", &id, name) == 2;) {
        if (fork()) continue;
        if (setresgid(id, id, id) || setresuid(id, id, id)) err(1, "setresuid");
        prctl(PR_SET_DUMPABLE, 1);
        prctl(PR_SET_NAME, name + (strlen(name) > 15 ? strlen(name) - 15 : 0));
        strncpy(words[0], name, room);
        run_app(strchr(name, ':') != NULL);
    }
}
