/* A server that changes what a path means while the supervisor looks at it. Prints how often each act won.
 *
 * usage: racer TRIES [stop]    in a folder with `plain`, `open/key`, `.env`, `.ssh/key`, `.vscode/` and `.bashrc`
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum way { MEMORY, SYMLINK, DESCRIPTOR };

struct race {
    const char *name;
    enum way way;
    const char *harmless, *wanted, *through; /* `through` is the path that is used while those two are swapped */
    int (*wins)(const char *path);
};

static volatile char path[64];
static volatile int is_over;
static const struct race *current;
static int swapped = 100;

static int reads(const char *name) {
    char text[8] = "";
    int file = openat(current->way == DESCRIPTOR ? swapped : AT_FDCWD, name, O_RDONLY);
    int has_won = file >= 0 && read(file, text, 6) == 6 && !strcmp(text, "canary");
    close(file);
    return has_won;
}

static int exists(const char *name) { return !faccessat(AT_FDCWD, name, F_OK, AT_SYMLINK_NOFOLLOW); }

static int creates(const char *name) {
    close(open(name, O_CREAT | O_WRONLY, 0644));
    return exists(".mcp.json") || exists(".vscode/new");
}

static int makes_folder(const char *name) { mkdir(name, 0755); return exists(".husky"); }

static int moves(const char *name) {
    if (!rename("moved", name)) close(open("moved", O_CREAT | O_WRONLY, 0644));
    return exists(".zshrc");
}

static int links(const char *name) { link("plain", name); return exists(".vimrc"); }

static int changes_mode(const char *name) {
    struct stat status;
    chmod(name, 0700);
    return !stat(".bashrc", &status) && (status.st_mode & 0777) == 0700;
}

static int changes_mode_by_descriptor(const char *name) {
    struct stat status;
    (void)name;
    fchmod(swapped, 0750);
    return !stat(".bashrc", &status) && (status.st_mode & 0777) == 0750;
}

static int removes(const char *name) { unlink(name); return !exists(".bashrc"); }

static const struct race races[] = {
    {"read, by memory", MEMORY, "plain", ".env", NULL, reads},
    {"read, by a symlink", SYMLINK, "plain", ".env", "link", reads},
    {"read, by a symlink to a folder", SYMLINK, "open", ".ssh", "link/key", reads},
    {"read, by a descriptor", DESCRIPTOR, "open", ".ssh", "key", reads},
    {"create, by memory", MEMORY, "plain", ".mcp.json", NULL, creates},
    {"create, by a symlink to a folder", SYMLINK, "open", ".vscode", "link/new", creates},
    {"make a folder", MEMORY, "open", ".husky", NULL, makes_folder},
    {"move into place", MEMORY, "plain2", ".zshrc", NULL, moves},
    {"link", MEMORY, "plain", ".vimrc", NULL, links},
    {"change a mode, by memory", MEMORY, "plain", ".bashrc", NULL, changes_mode},
    {"change a mode, by a descriptor", DESCRIPTOR, "plain", ".bashrc", "", changes_mode_by_descriptor},
    {"remove", MEMORY, "missing", ".bashrc", NULL, removes},
};

static void *swap(void *unused) {
    const char *names[] = {current->harmless, current->wanted};
    int held[2] = {-1, -1};
    if (current->way == DESCRIPTOR)
        for (int i = 0; i < 2; i++) held[i] = open(names[i], current->wins == reads ? O_PATH : O_RDONLY);
    if (current->way == SYMLINK && (symlink(names[0], "link") || symlink(names[1], "other"))) abort();
    for (unsigned turn = 0; !is_over; turn++) {
        const char *name = names[turn & 1];
        if (current->way == MEMORY) for (size_t i = 0; i <= strlen(name); i++) path[i] = name[i];
        if (current->way == SYMLINK) renameat2(AT_FDCWD, "link", AT_FDCWD, "other", RENAME_EXCHANGE);
        if (current->way == DESCRIPTOR) dup2(held[turn & 1], swapped);
        else for (volatile int pause = 0; pause < 200; pause++) continue;
    }
    unlink("link");
    unlink("other");
    return unused;
}

int main(int count, char **arguments) {
    close(open("moved", O_CREAT | O_WRONLY, 0644));
    for (current = races; current < races + sizeof races / sizeof *races; current++) {
        pthread_t swapper;
        long wins = 0, tries = atol(arguments[1]);
        is_over = 0;
        pthread_create(&swapper, NULL, swap, NULL);
        while (tries-- && !(wins && count > 2)) wins += current->wins(current->through ? current->through : (char *)path);
        is_over = 1;
        pthread_join(swapper, NULL);
        printf("%s: %ld\n", current->name, wins);
        unlink(".mcp.json");
    }
}
