/* Spends CPU time in two functions, one three times as much as the other. */
static volatile unsigned long sink;

__attribute__((noinline)) void light(void)
{
    for (int i = 0; i < 10000000; i++)
        sink += i;
}

__attribute__((noinline)) void heavy(void)
{
    for (int i = 0; i < 30000000; i++)
        sink ^= i;
}

int main(void)
{
    for (int round = 0; round < 3; round++) {
        light();
        heavy();
    }
    return 0;
}
