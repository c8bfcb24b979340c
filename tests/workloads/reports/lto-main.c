// See lto-library.c.

void entry(int rounds);

int main(int argc, char **argv) {
    (void)argv;
    entry(2000 * argc);
    return 0;
}
