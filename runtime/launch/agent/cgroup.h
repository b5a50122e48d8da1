/* Notices that the node's first task has ended, where Slurm does not say so.
 *
 * The agent starts from that task, and so lives in its cgroup. Under `srun --wait-for-children` a
 * task has ended only once its cgroup is empty, and no unprivileged process can leave a cgroup. */
#pragma once

#include <limits.h>

#include "launch/agent/task.h"

struct cgroup {
    const struct task *task;
    bool (*ended)(struct cgroup *cgroup);
    struct timer timer;
    int interval_ms;
    bool was_alone, unreported;
    char members[PATH_MAX + 32]; /* the path of cgroup.procs */
};

/* Calls `ended` while the agent is alone in the cgroup, again and again until it returns true.
 * `ended` is never called for a task whose end the task parent reports. */
void cgroup_watch(struct cgroup *cgroup, const struct step *step, const struct task *first_task,
                  bool (*ended)(struct cgroup *cgroup));
