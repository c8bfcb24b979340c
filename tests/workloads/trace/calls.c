/* usage: calls CPU COUNT [CPU COUNT]...
 *
 * For each pair: moves to CPU, calls leaf() COUNT times through a pointer, then calls fib(10),
 * which enters fib() 177 times.
 */
#include "freestanding.h"

KEEP long leaf(long x) { return x & 1 ? 3 * x + 1 : x / 2; }

KEEP long fib(long n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }

long (*volatile pointer)(long) = leaf;
volatile long result;

KEEP void phase(long count)
{
    for (long i = 0; i < count; i++)
        result = pointer(i);
    result = fib(10);
}

int main(int argc, char **argv)
{
    for (int i = 1; i + 1 < argc; i += 2) {
        if (move_to_cpu(number(argv[i])))
            return 1;
        phase(number(argv[i + 1]));
    }
    return 0;
}
