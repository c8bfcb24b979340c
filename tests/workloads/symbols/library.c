/* A shared library with one of each thing that a symbol table can hold. */
extern int imported(int);

static inline __attribute__((always_inline)) int inlined(int x)
{
    return imported(x) * 3; /* line: inlined */
}

static __attribute__((noinline, used)) int hidden(int x) { return inlined(x) + 1; } /* line: hidden */

int exported(int x) { return hidden(x) + hidden(x + 1); }

int __exported_internal(int) __attribute__((alias("exported")));
int a_weak_and_longer_name(int) __attribute__((weak, alias("exported")));

__asm__(".text\n.balign 4\nbare_label:\n nop\n nop\n");
