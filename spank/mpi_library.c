/* In a task, as the user: which MPI library the step's command links, as far as that can be seen. A
 * program's own libraries, and whatever a script starts or loads, cannot. */
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "spank/plugin.h"

enum {
    /* An executable names its libraries near its start, right after its dynamic symbols. */
    HEAD_BYTES = 256 << 10,
    /* Enough for wrappers, as in `env A=1 numactl -N 0 ./app`. */
    MAX_WORDS = 16,
    PATH_LIST_BYTES = 32 << 10
};

static bool is_executable(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

static enum mpi_library library_of(const char *path)
{
    static const struct {
        const char *name;
        enum mpi_library library;
    } known[] = {
        { "libmpi.so.40", MPI_LIBRARY_OPEN_MPI }, { "libmpi_mpifh.so.", MPI_LIBRARY_OPEN_MPI },
        { "libmpi.so.12", MPI_LIBRARY_MPICH },    { "libmpifort.so.", MPI_LIBRARY_MPICH },
        { "libmpich.so.", MPI_LIBRARY_MPICH },    { "libmpichfort.so.", MPI_LIBRARY_MPICH },
    };
    static char head[HEAD_BYTES];
    int fd = is_executable(path) ? open(path, O_RDONLY | O_CLOEXEC) : -1;

    if (fd < 0)
        return MPI_LIBRARY_UNSEEN;
    ssize_t bytes = read(fd, head, sizeof(head));

    close(fd);
    if (bytes < SELFMAG || memcmp(head, ELFMAG, SELFMAG) != 0)
        return MPI_LIBRARY_UNSEEN;
    for (size_t i = 0; i < sizeof(known) / sizeof(known[0]); i++)
        if (memmem(head, bytes, known[i].name, strlen(known[i].name)))
            return known[i].library;
    return MPI_LIBRARY_UNSEEN;
}

/* Slurm looks for the program only after the plugins have run. */
static const char *program_locate(spank_t spank, const char *name, char path[PATH_MAX])
{
    static char list[PATH_LIST_BYTES];

    if (strchr(name, '/') || spank_getenv(spank, "PATH", list, sizeof(list)) != ESPANK_SUCCESS)
        return name;
    for (struct word rest = word_of(list), directory; word_split(&rest, ':', &directory);) {
        snprintf(path, PATH_MAX, "%.*s/%s", directory.length, directory.start, name);
        if (is_executable(path))
            return path;
    }
    return name;
}

enum mpi_library mpi_library_find(spank_t spank)
{
    enum mpi_library library = MPI_LIBRARY_UNSEEN;
    char **command = NULL, path[PATH_MAX];
    int words = 0;

    spank_get_item(spank, S_JOB_ARGV, &words, &command);
    for (int i = 0; i < words && i < MAX_WORDS && command[i] && library == MPI_LIBRARY_UNSEEN; i++)
        library = library_of(i == 0 ? program_locate(spank, command[0], path) : command[i]);
    return library;
}
