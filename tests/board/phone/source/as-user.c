// usage: as-user ID COMMAND...
// This is set-user-ID inside the guest, so that the scripts that play Android can change their user.
#define _GNU_SOURCE
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int count, char **words) {
    if (count < 3) return 2;
    int id = atoi(words[1]);
    if (!setgroups(0, NULL) && !setresgid(id, id, id) && !setresuid(id, id, id)) execvp(words[2], words + 2);
    perror(words[2]);
    return 127;
}
