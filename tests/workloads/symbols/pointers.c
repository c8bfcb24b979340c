/* Functions that are called directly, and others that are called only through pointers. */
#define KEPT static __attribute__((noinline, noclone))

volatile long sink;

KEPT void leaf(long i) { sink += i; }
KEPT void first_by_pointer(long i) { sink ^= i; }
KEPT void second_by_pointer(long i) { sink -= 3 * i; }

KEPT void middle(long i)
{
    leaf(i);
    leaf(i + 1);
    sink++;
}

void (*volatile handlers[])(long) = { first_by_pointer, second_by_pointer, second_by_pointer };

int main(void)
{
    for (long i = 0; i < 3000; i++) {
        middle(i);
        handlers[i % 3](i);
    }
    return 0;
}
