/* The checks across a step, which its first task makes. Nodes that differ cannot launch with
 * --gcoll, so their descriptions come by a plain Slurm step of the task's own. */
#include <stdlib.h>
#include <string.h>

#include "cli/doctor/doctor.h"
#include "cli/status/status.h"
#include "proto/forwarded.h"

enum {
    STEP_SECONDS = 120
};

static void srun_release_check(void)
{
    const char *release = getenv(SRUN_RELEASE_VARIABLE);

    if (release && strcmp(release, PACKAGE_VERSION) != 0)
        finding_add("nodes", LEVEL_PROBLEM, "install one release on login and compute nodes",
                    "srun has gcoll %s, and this node " PACKAGE_VERSION, release);
    else if (release)
        finding_add("nodes", LEVEL_OK, NULL, "srun has gcoll " PACKAGE_VERSION " too");
}

/* Copies, because Slurm's variables are removed for the new step. */
static char *variable_copy(const char *name)
{
    const char *value = getenv(name);
    char *copy = strdup(value ? value : "");

    if (!copy)
        cli_fail(EXIT_FAILURE, "out of memory");
    return copy;
}

static bool nodes_compare(const char *job, const char *node_list, const char *count)
{
    char self[PATH_MAX];
    bool succeeded;
    const char *const words[] = { "srun",
                                  "--jobid",
                                  job,
                                  "--nodelist",
                                  node_list,
                                  "--nodes",
                                  count,
                                  "--ntasks",
                                  count,
                                  "--ntasks-per-node=1",
                                  status_network_flag(STEP_SECONDS),
                                  "--overlap",
                                  "--immediate=60",
                                  "--gcoll=off",
                                  "--mpi=none",
                                  "--kill-on-bad-exit=0",
                                  "--wait=0",
                                  "--chdir=/",
                                  "--job-name=gcoll-doctor",
                                  "--quiet",
                                  self,
                                  "doctor",
                                  "--describe",
                                  NULL };

    if (!realpath("/proc/self/exe", self))
        return false;
    char *output = status_command_output(words, STEP_SECONDS, &succeeded);
    bool answered = output && descriptions_compare(output, node_list);

    free(output);
    return answered;
}

void step_check(void)
{
    const char *task = getenv("SLURM_PROCID");

    if (!task || strcmp(task, "0") != 0 || !getenv("SLURM_STEP_NUM_NODES"))
        return;
    char *job = variable_copy("SLURM_JOB_ID"), *node_list = variable_copy("SLURM_STEP_NODELIST");
    char *count = variable_copy("SLURM_STEP_NUM_NODES");

    srun_release_check();
    if (getenv("SLURM_HET_SIZE"))
        finding_add("nodes", LEVEL_NOTE, "run the doctor in a plain job on the same nodes",
                    "the nodes of a heterogeneous job are not compared");
    else if (strcmp(count, "1") != 0 && !nodes_compare(job, node_list, count))
        finding_add("nodes", LEVEL_NOTE, "see that srun, with gcoll's plugin, works on this node",
                    "the nodes were not compared, because no further step could be started");
    free(job);
    free(node_list);
    free(count);
}
