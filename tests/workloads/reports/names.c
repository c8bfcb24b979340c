/* Functions whose names would act in a page, a spreadsheet or a terminal. */
#define HOSTILE(function, name)                                                                    \
    __asm__(".text\n.balign 4\n.type \"" name "\", %function\n\"" name "\":\n" #function ":\n"     \
            "nop\nnop\nret\n.size \"" name "\", 12\n");                                            \
    void function(void)

HOSTILE(_markup, "</script><b>");
HOSTILE(_formula, "=cmd()");
HOSTILE(_escape, "\033[2Jwipe");

int main(void)
{
    for (int i = 0; i < 5000; i++) {
        _markup();
        _formula();
        _escape();
    }
    return 0;
}
