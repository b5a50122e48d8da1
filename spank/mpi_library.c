/* Searches a step's executables and shell scripts for the MPI library that they use. */
#include "spank/mpi_library.h"

#include <ctype.h>
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "spank/command_line.h"
#include "util/text.h"

#define COMMAND_ENDS ";&|\n()"

enum {
    /* An executable names its libraries near its start, right after its dynamic symbols. */
    HEAD_BYTES = 256 << 10,
    /* Every task looks, and the files may be on a shared file system. */
    MAX_FILES = 32
};

struct search {
    const char *directories;
    int files;
    enum mpi_library found;
};

/* Where a token stands in a simple command. */
enum position {
    AT_PROGRAM,
    AFTER_SHELL, /* a script need not be executable there */
    IN_ARGUMENTS,
    IN_BUILTIN /* whose arguments are not run */
};

static void text_search(struct search *search, const char *text, enum position *position);

static void search_note(struct search *search, enum mpi_library library)
{
    search->found = library > search->found ? library : search->found;
}

static bool file_allows(const char *path, int mode)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, mode) == 0;
}

static void executable_search(struct search *search, const char *head, size_t bytes)
{
    static const struct {
        const char *name;
        enum mpi_library library;
    } known[] = {
        { "libmpi.so.40", MPI_LIBRARY_OPEN_MPI }, { "libmpi_mpifh.so.", MPI_LIBRARY_OPEN_MPI },
        { "libmpi.so.12", MPI_LIBRARY_MPICH },    { "libmpifort.so.", MPI_LIBRARY_MPICH },
        { "libmpich.so.", MPI_LIBRARY_MPICH },    { "libmpichfort.so.", MPI_LIBRARY_MPICH },
    };

    for (size_t i = 0; i < sizeof(known) / sizeof(known[0]); i++)
        if (memmem(head, bytes, known[i].name, strlen(known[i].name)))
            search_note(search, known[i].library);
}

static bool is_shell_script(const char *head, bool given_to_shell)
{
    size_t line = strcspn(head, "\n");

    if (strncmp(head, "#!", 2) != 0)
        return given_to_shell;
    return memmem(head, line + 1, "sh\n", 3) || memmem(head, line, "sh ", 3);
}

static void file_search(struct search *search, const char *path, bool given_to_shell)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    char *head = fd >= 0 ? calloc(1, HEAD_BYTES + 1) : NULL;
    ssize_t bytes = head ? read(fd, head, HEAD_BYTES) : 0;

    if (fd >= 0)
        close(fd);
    if (bytes >= SELFMAG && !memcmp(head, ELFMAG, SELFMAG))
        executable_search(search, head, bytes);
    else if (bytes > 0 && is_shell_script(head, given_to_shell))
        text_search(search, head, &(enum position){ AT_PROGRAM });
    free(head);
}

/* Slurm looks for the program only after the plugins have run. */
static void program_search(struct search *search, const char *name, bool given_to_shell)
{
    struct word rest = word_of(search->directories), directory;
    char path[2 * PATH_MAX];

    if (search->files++ >= MAX_FILES)
        return;
    while (!strchr(name, '/') && word_split(&rest, ':', &directory)) {
        snprintf(path, sizeof(path), "%.*s/%s", directory.length, directory.start, name);
        if (file_allows(path, X_OK)) {
            file_search(search, path, given_to_shell);
            return;
        }
    }
    if (file_allows(name, given_to_shell ? R_OK : X_OK))
        file_search(search, name, given_to_shell);
}

/* Any argument may be a program too, as in `numactl -N 0 ./app`. */
static enum position token_search(struct search *search, const char *token, enum position position)
{
    const char *name = basename(token);

    if (position == AFTER_SHELL && *token == '-' && strchr(token, 'c'))
        return AT_PROGRAM;
    if (position == IN_BUILTIN || !*token || *token == '-' || isdigit((unsigned char)*token) ||
        strpbrk(token, "=$") || name_is_among(name, "", " env exec time if then else do "))
        return position;
    if (name_is_among(name, "", " sh bash dash zsh ksh "))
        return AFTER_SHELL;
    if (position == AT_PROGRAM &&
        name_is_among(name, "",
                      " . [ [[ cd command echo export fi for done module printf set source test "
                      "type ulimit unset which "))
        return IN_BUILTIN;
    if (position == AT_PROGRAM && (!strncmp(name, "mpirun", 6) || !strncmp(name, "mpiexec", 7)))
        search_note(search, MPI_LIBRARY_LAUNCHERS);
    else
        program_search(search, token, position == AFTER_SHELL);
    return IN_ARGUMENTS;
}

static void text_search(struct search *search, const char *text, enum position *position)
{
    char token[PATH_MAX];

    while (*text && search->files < MAX_FILES) {
        size_t length = strcspn(text, *text == '#' ? "\n" : " \t'\"\\" COMMAND_ENDS);

        text_copy(token, length < sizeof(token) && *text != '#' ? length + 1 : 1, text);
        *position = token_search(search, token, *position);
        text += length;
        if (*text && strchr(COMMAND_ENDS, *text))
            *position = AT_PROGRAM;
        text += (text[0] != '\0') + (text[0] == '\\' && text[1] == '\n');
    }
}

enum mpi_library mpi_library_find(char *const *words, int count, const char *directories)
{
    struct search search = { .directories = directories };
    enum position position = AT_PROGRAM;

    for (int i = 0; i < count && words[i]; i++)
        text_search(&search, words[i], &position);
    return search.found;
}
