/* Polls the agent's cgroup to notice the end of the node's first task. */
#include "launch/agent/cgroup.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/forwarded.h"
#include "util/machine_file.h"

enum {
    LOOK_MS = 50,
    /* A cli_filter plugin can set the option where gcoll does not see it. This much is long enough
     * for slurmstepd to run a task's epilog and report its end, in a step without the option. */
    RARE_LOOK_MS = 10000
};

/* False unless the agent is in a task's cgroup of Slurm's, under cgroup v2. */
static bool members_locate(struct cgroup *cgroup)
{
    char text[2 * PATH_MAX] = "\n";

    machine_file_read(text + 1, sizeof(text) - 1, "/proc/self/cgroup");
    const char *line = strstr(text, "\n0::/"), *path = line ? line + strlen("\n0::") : "";

    snprintf(cgroup->members, sizeof(cgroup->members), "/sys/fs/cgroup%.*s/cgroup.procs",
             (int)strcspn(path, "\n"), path);
    return strstr(cgroup->members, "/task_");
}

/* The file has a line for each process. */
static bool agent_is_alone(const struct cgroup *cgroup)
{
    char text[32];

    machine_file_read(text, sizeof(text), "%s", cgroup->members);
    return text[0] && strcspn(text, "\n") + 1 >= strlen(text);
}

/* Two looks in a row count, because one can miss a process that forks and exits meanwhile. */
static void members_look(struct timer *timer)
{
    struct cgroup *cgroup = container_of(timer, struct cgroup, timer);
    pid_t task = (pid_t)cgroup->task->pid;
    /* A task that lives has only moved to another cgroup. */
    bool alone = agent_is_alone(cgroup) && (!task || (kill(task, 0) < 0 && errno == ESRCH));

    if (cgroup->task->exited && !cgroup->unreported)
        return;
    cgroup->unreported |= alone && cgroup->was_alone;
    cgroup->was_alone = alone;
    if (!cgroup->unreported || !cgroup->ended(cgroup))
        timer_set(timer, cgroup->unreported ? LOOK_MS : cgroup->interval_ms);
}

void cgroup_watch(struct cgroup *cgroup, const struct step *step, const struct task *first_task,
                  bool (*ended)(struct cgroup *cgroup))
{
    *cgroup = (struct cgroup){ first_task, ended, .timer = { step->loop, .due = members_look } };
    cgroup->interval_ms = getenv(FORWARDED_WAIT_FOR_CHILDREN) ? LOOK_MS : RARE_LOOK_MS;
    if (step->args.task.job && members_locate(cgroup))
        timer_set(&cgroup->timer, cgroup->interval_ms);
}
