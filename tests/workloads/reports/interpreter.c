/* A stack machine, whose hot opcodes only a profile can tell from its cold ones. */
#include <stdio.h>

enum { PUSH, ADD, MIX, SWAP, SORT, SHOW, LOOP, HALT };

struct machine {
    unsigned long stack[64], rounds;
    int top, at;
};

static void sort(struct machine *m)
{
    for (int i = 1; i <= m->top; i++)
        for (int j = i; j > 0 && m->stack[j] < m->stack[j - 1]; j--) {
            unsigned long moved = m->stack[j];
            m->stack[j] = m->stack[j - 1];
            m->stack[j - 1] = moved;
        }
}

int step(struct machine *m, const unsigned char *code)
{
    unsigned long *top = &m->stack[m->top], other;
    switch (code[m->at++]) {
    case PUSH:
        top[1] = code[m->at++];
        m->top++;
        return 1;
    case ADD:
        top[-1] += top[0];
        m->top--;
        return 1;
    case MIX:
        *top = (*top ^ *top >> 7) * 0x9e3779b1;
        return 1;
    case SWAP:
        other = top[-1];
        top[-1] = *top;
        *top = other;
        return 1;
    case SORT:
        sort(m);
        return 1;
    case SHOW:
        for (int i = 0; i <= m->top; i++)
            printf("%d: %lx\n", i, m->stack[i]);
        return 1;
    case LOOP:
        if (--m->rounds)
            m->at = 0;
        return 1;
    default:
        return 0;
    }
}

unsigned char program[] = {PUSH, 3, ADD, MIX, PUSH, 9, ADD, MIX, LOOP, SORT, SHOW, HALT};

int main(void)
{
    struct machine m = {.rounds = 5000};
    while (step(&m, program)) {
    }
    return 0;
}
