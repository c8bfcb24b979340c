// Functions with frames of many shapes. A test stops at every instruction of `work`.
#include <stdarg.h>

#define APART __attribute__((noinline))

volatile long sink;
volatile double factor = 1.5;
char *volatile kept;

APART long leaf(long x) { return x * 3 + sink; }

APART long tail(long x) { return leaf(x + 1); }

long (*volatile pointer)(long) = tail;

APART long indirect_tail(long x) { return pointer(leaf(x) + x); }

APART long recursive(long depth) {
    if (depth == 0) return sink;
    long below = recursive(depth - 1);
    sink = below;
    return below + depth;
}

APART long variadic(int count, ...) {
    va_list list;
    va_start(list, count);
    long sum = leaf(va_arg(list, long));
    va_end(list);
    return sum + count;
}

// An over-aligned variable beside `alloca` makes GCC describe the frame with expressions.
APART long realigned(long len) {
    char wide[64] __attribute__((aligned(64)));
    kept = wide;
    kept = __builtin_alloca(len);
    return leaf(len) + 1;
}

APART long large(long x) {
    char buffer[5000];
    kept = buffer;
    return leaf(x) + 1;
}

APART double floating(long x) {
    double before = factor * 2;
    sink = leaf(x);
    return before * factor;
}

APART long choose(long x) {
    switch (x) {
    case 0: return leaf(x) + 2;
    case 1: return tail(x) * 5;
    case 2: return pointer(x) - 7;
    case 3: return recursive(x) ^ 9;
    case 4: return sink;
    default: return x;
    }
}

void work(void) {
    sink = indirect_tail(1);
    sink = recursive(2);
    sink = variadic(1, 2L);
    sink = realigned(24 + (sink & 8));
    sink = large(3);
    factor = floating(4);
    sink = choose((sink & 0) + 2);
    sink++;
}
