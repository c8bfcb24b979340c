/* Stands in for a kernel module: calls between sections and to the kernel are left to the loader. */
extern int kernel_function(int);

__attribute__((noinline, section(".text.unlikely"))) int rare(int x) { return x * 7; } /* line: rare */

__attribute__((section(".init.text"))) int start(void) { return 0; }

int entry(int x) { return rare(x) + kernel_function(x); }
