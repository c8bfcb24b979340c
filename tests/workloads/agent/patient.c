/* Calls step() ten times, and between calls spins in other code for many milliseconds without
 * leaving its CPU. With a filter on step(), that makes a long run with very little trace.
 */
#include "../trace/freestanding.h"

volatile long result;

KEEP void step(void) { result++; }

int main(void)
{
    for (int round = 0; round < 10; round++) {
        step();
        for (long i = 0; i < 300000; i++)
            result++;
    }
    return 0;
}
