/* Polls the agent's cgroup to notice the end of the node's first task. */
#include "launch/agent/cgroup.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/forwarded.h"

enum {
    LOOK_MS = 50,
    /* A cli_filter plugin can set the option where gcoll does not see it. This much is long enough
     * for slurmstepd to run a task's epilog and report its end, in a step without the option. */
    RARE_LOOK_MS = 10000
};

/* False unless the agent is in a task's cgroup of Slurm's, under cgroup v2. */
static bool members_locate(struct cgroup *cgroup)
{
    FILE *file = fopen("/proc/self/cgroup", "re");
    char line[PATH_MAX];
    bool found = false;

    while (file && !found && fgets(line, sizeof(line), file))
        found = !strncmp(line, "0::/", 4) && strstr(line, "/task_");
    if (file)
        fclose(file);
    if (found)
        snprintf(cgroup->members, sizeof(cgroup->members), "/sys/fs/cgroup%.*s/cgroup.procs",
                 (int)strcspn(line + 3, "\n"), line + 3);
    return found;
}

static bool agent_is_alone(const struct cgroup *cgroup)
{
    FILE *file = fopen(cgroup->members, "re");
    char line[16];
    int count = 0;

    while (file && count < 2 && fgets(line, sizeof(line), file))
        count++;
    if (file)
        fclose(file);
    return count == 1;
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
