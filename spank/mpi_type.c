/* The MPI type of a step that asks for gcoll: PMIx, where the site has it and nobody has chosen
 * another. Scripts count on that for Open MPI, which without PMIx may silently run each task as a
 * world of one. So the choice holds whatever gcoll's settings are, and also under `disable`.
 * Under --gcoll-mpi, a program that links MPICH gets PMI-2 instead. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <slurm/slurm.h>

#include "spank/mpi_library.h"
#include "spank/plugin.h"

#define MPI_VARIABLE "SLURM_MPI_TYPE"
/* Set beside MPI_VARIABLE if gcoll chose the type: to PMI2, or else for PMIx. The name lets it
 * through --export=NONE. */
#define MPI_CHOSEN_VARIABLE "SLURM_MPI_TYPE_FROM_GCOLL"
#define PMI2 "pmi2"

enum {
    TRIAL_MS = 5000
};

static bool type_is_pmix(const char *type)
{
    return type && !strncmp(type, "pmix", 4);
}

/* "none" may be left over from a plain outer step, and asks for nothing that PMIx breaks. */
static bool type_is_chosen(const char *type)
{
    return type && strcmp(type, "none") != 0;
}

void mpi_type_forget(void)
{
    const char *chosen = getenv(MPI_CHOSEN_VARIABLE), *type = getenv(MPI_VARIABLE);

    if (chosen && type && (strcmp(chosen, PMI2) == 0 ? !strcmp(type, PMI2) : type_is_pmix(type)))
        unsetenv(MPI_VARIABLE);
    unsetenv(MPI_CHOSEN_VARIABLE);
}

/* Slurm's PMIx plugin may be installed without the libpmix that it wants. The plugin then prints
 * errors, so it is tried in a child process. From Slurm 26.05, srun has threads by now, and the
 * child may wait for a lock that one of them held; a child that is late counts as a success. */
static bool plugin_starts(const char *path)
{
    int status = 0, ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return true;
    pid_t pid = fork();

    if (pid == 0) {
        close(STDERR_FILENO);
        void *plugin = dlopen(path, RTLD_LAZY);
        int (*init)(void) = plugin ? (int (*)(void))dlsym(plugin, "init") : NULL;

        _exit(init && init() == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    close(ends[1]);
    bool is_late =
        TEMP_FAILURE_RETRY(poll(&(struct pollfd){ ends[0], .events = POLLIN }, 1, TRIAL_MS)) == 0;

    close(ends[0]);
    if (pid > 0 && is_late)
        kill(pid, SIGKILL);
    while (pid > 0 && waitpid(pid, &status, 0) < 0 && errno == EINTR)
        continue;
    return is_late || status == 0;
}

/* srun would exit if asked for a type that is not there. */
static bool plugin_find(const char *plugin_dir, const char *type, char path[PATH_MAX])
{
    struct word rest = word_of(plugin_dir), directory;

    while (word_split(&rest, ':', &directory)) {
        snprintf(path, PATH_MAX, "%.*s/mpi_%s.so", directory.length, directory.start, type);
        if (access(path, R_OK) == 0)
            return true;
    }
    return false;
}

static bool slurm_has_pmix(const char *plugin_dir)
{
    char path[PATH_MAX];

    return plugin_find(plugin_dir, "pmix", path) && plugin_starts(path);
}

void mpi_type_select_pmix(bool heterogeneous)
{
    struct slurm_settings slurm = slurm_settings_get();

    /* With PMIx, an older srun may hang when two components end at the same moment. */
    if (heterogeneous && SLURM_VERSION_NUMBER < SLURM_VERSION_NUM(24, 11, 0))
        return;
    /* A default of PMIx needs selecting only over a "none" in the environment. */
    if (type_is_chosen(getenv(MPI_VARIABLE)) ||
        (type_is_chosen(slurm.mpi_default) &&
         !(type_is_pmix(slurm.mpi_default) && getenv(MPI_VARIABLE))) ||
        (slurm.plugin_dir && !slurm_has_pmix(slurm.plugin_dir)))
        return;
    setenv(MPI_VARIABLE, type_is_pmix(slurm.mpi_default) ? slurm.mpi_default : "pmix", 1);
    setenv(MPI_CHOSEN_VARIABLE, "1", 1);
}

bool mpi_type_needs_pmi2(char *const *command, int words)
{
    struct slurm_settings slurm = slurm_settings_get();
    const char *directories = getenv("PATH");
    char path[PATH_MAX];

    return (getenv(MPI_CHOSEN_VARIABLE) || !type_is_chosen(getenv(MPI_VARIABLE))) &&
           !type_is_chosen(slurm.mpi_default) &&
           (!slurm.plugin_dir || plugin_find(slurm.plugin_dir, PMI2, path)) &&
           mpi_library_find(command, words, directories ? directories : "") == MPI_LIBRARY_MPICH;
}

void mpi_type_select_pmi2(void)
{
    setenv(MPI_VARIABLE, PMI2, 1);
    setenv(MPI_CHOSEN_VARIABLE, PMI2, 1);
}

void mpi_type_yield(void)
{
    unsetenv(MPI_CHOSEN_VARIABLE);
}

static enum mpi_library task_library_find(spank_t spank)
{
    static char directories[8 * PATH_MAX];
    char **command = NULL;
    int words = 0;

    spank_getenv(spank, "PATH", directories, sizeof(directories));
    spank_get_item(spank, S_JOB_ARGV, &words, &command);
    return mpi_library_find(command, words, directories);
}

/* MPICH runs alone in a step with no MPI type, but aborts at the sight of a PMIx that it was built
 * without. So gcoll's choice is hidden from a program that links MPICH, and from mpiexec. It is
 * also hidden from a step's only task, which has no world to join; but Open MPI 4 aborts without it
 * even there. */
void mpi_type_task_init(spank_t spank)
{
    static const char *const servers_variables[] = {
        "PMIX_NAMESPACE",     "PMIX_RANK",    "PMIX_VERSION",    "PMIX_HOSTNAME",
        "PMIX_SERVER_",       "PMIX_DSTORE_", "PMIX_GDS_MODULE", "PMIX_SECURITY_MODE",
        "PMIX_SYSTEM_TMPDIR", "PMIX_BFROP_",
    };
    char text[16];

    if (spank_getenv(spank, MPI_CHOSEN_VARIABLE, text, sizeof(text)) != ESPANK_SUCCESS ||
        spank_getenv(spank, "SLURM_STEP_NUM_TASKS", text, sizeof(text)) != ESPANK_SUCCESS)
        return;
    enum mpi_library library = task_library_find(spank);

    if (library == MPI_LIBRARY_UNSEEN ? !strcmp(text, "1") : library != MPI_LIBRARY_OPEN_MPI)
        for (size_t i = 0; i < sizeof(servers_variables) / sizeof(servers_variables[0]); i++)
            task_variables_remove(spank, servers_variables[i]);
}
