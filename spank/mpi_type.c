/* Inside srun: selecting --mpi=pmix, where the site has it and nobody has chosen otherwise. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <slurm/slurm.h>

#include "spank/plugin.h"

#define MPI_VARIABLE "SLURM_MPI_TYPE"
/* Set beside it if the choice was gcoll's. The name lets it through --export=NONE. */
#define MPI_CHOSEN_VARIABLE "SLURM_MPI_TYPE_FROM_GCOLL"

/* srun's copy of slurm.conf. The public call for it would ask the controller at every launch. */
extern slurm_conf_t slurm_conf __attribute__((weak));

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
    if (getenv(MPI_CHOSEN_VARIABLE) && type_is_pmix(getenv(MPI_VARIABLE)))
        unsetenv(MPI_VARIABLE);
    unsetenv(MPI_CHOSEN_VARIABLE);
}

/* Slurm's plugin may be installed without the libpmix that it wants. It then complains, so it is
 * tried in a child. */
static bool plugin_starts(const char *path)
{
    int status = 0;
    pid_t pid = fork();

    if (pid == 0) {
        close(STDERR_FILENO);
        void *plugin = dlopen(path, RTLD_LAZY);
        int (*init)(void) = plugin ? (int (*)(void))dlsym(plugin, "init") : NULL;

        _exit(init && init() == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    while (pid > 0 && waitpid(pid, &status, 0) < 0 && errno == EINTR)
        continue;
    return status == 0;
}

/* Asking srun for a PMIx that is not there would end it. */
static bool slurm_has_pmix(void)
{
    struct word rest = word_of(slurm_conf.plugindir ? slurm_conf.plugindir : ""), directory;
    char path[PATH_MAX];

    while (word_split(&rest, ':', &directory)) {
        snprintf(path, sizeof(path), "%.*s/mpi_pmix.so", directory.length, directory.start);
        if (access(path, R_OK) == 0)
            return plugin_starts(path);
    }
    return false;
}

void mpi_type_select_pmix(bool over_site_default)
{
    const char *site_default = &slurm_conf ? slurm_conf.mpi_default : NULL;

    if (type_is_chosen(getenv(MPI_VARIABLE)) ||
        (!over_site_default && type_is_chosen(site_default) && !type_is_pmix(site_default)) ||
        (&slurm_conf && !slurm_has_pmix()))
        return;
    setenv(MPI_VARIABLE, type_is_pmix(site_default) ? site_default : "pmix", 1);
    setenv(MPI_CHOSEN_VARIABLE, "1", 1);
}
