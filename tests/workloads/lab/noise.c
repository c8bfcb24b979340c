/* Rewrites 32 KiB of its stack for ever, so that copies of that stack neither repeat nor compress. */
int main(void)
{
    volatile unsigned long long words[4096];
    unsigned long long state = 1;

    for (unsigned i = 0;; i++) {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        words[i % 4096] = state;
    }
}
