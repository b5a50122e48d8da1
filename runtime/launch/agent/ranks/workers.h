/* What the agent does for tasks with workers: it keeps the generations of a launcher that restarts
 * them apart, and finds the workers that never start.
 *
 * A worker may be killed before it has attached, so counting a rank's programs would not do, and
 * torchrun's own count of restarts differs from node to node. So a worker belongs after every
 * epoch in which some worker had ended when its own process began.
 *
 * torchrun's static rendezvous restarts a node only once its own workers fail. So those of an older
 * epoch must fail wherever they wait, also in the store. */
#pragma once

#include "launch/agent/overlay/tree.h"
#include "launch/agent/task.h"

struct workers {
    struct tree *tree;
    struct tasks *tasks;
    /* The rank is to be taken for a worker that has failed in its first epoch. */
    void (*missing)(struct workers *workers, struct rank *rank);
    struct timer deadline;
    uint32_t ended_epochs;
    int64_t ended_ticks; /* since the boot, when that count last rose */
};

/* The caller has set the fields up to the callback. */
void workers_init(struct workers *workers);

/* The epoch in which the process attaches as the rank. `flags` are its enum attach_flags. */
uint32_t workers_admit(struct workers *workers, struct rank *rank, uint32_t pid, int flags);

void workers_program_closed(const struct workers *workers, const struct rank *rank);

/* Takes any event. */
void workers_take_event(struct workers *workers, const struct event *event);
