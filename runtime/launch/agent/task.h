/* The node's tasks and their ranks. A task is what Slurm started: it goes through the launch, and
 * the task parent reports its exit. A rank is a member of gcoll's world that runs in a task: a
 * process attaches as the rank, and the agent keeps its links. A task has one rank, or one for each
 * of its workers. */
#pragma once

#include "launch/agent/step.h"
#include "util/sealed.h"

struct task {
    uint32_t pid;
    uint32_t first_rank;
    int local;              /* its index in tasks.sorted; the task parent's may differ */
    int64_t workers_due_ms; /* by when all its workers must have attached, or 0 */
    bool present;           /* it has said hello */
    bool exited;

    /* During the launch. */
    struct client *gcoll_task; /* the connection of its gcoll-task */
    struct bytes hello;
    bool exchanged;
};

struct rank {
    uint32_t number;
    int local; /* its index in tasks.ranks, as in the table */
    struct task *task;
    struct client *program; /* the attached process, or NULL */
    uint32_t programs;      /* how many have attached; the nth belongs to epoch n - 1 */
    bool is_restarted;      /* by its launcher, after a failure */
    bool is_missing;        /* a worker that has not come in time; that is final */
    int64_t program_ended_ms;
    const struct kept_event *told; /* the last event that the program has been through */
    struct bytes journal;          /* of the running program, mapped */
    LIST_HEAD(, link) links;
    TAILQ_HEAD(, handover) handovers;
    struct program_pool *pool; /* of the running program */
};

struct tasks {
    int count, present; /* the latter have said hello */
    int rank_count, ranks_per_task;
    struct task *each;    /* in the task parent's order */
    struct task **sorted; /* after tasks_sort(), in the order of their ranks */
    struct rank **ranks;  /* of the tasks that have said hello; ascending after tasks_sort() */
};

void tasks_init(struct tasks *tasks, int count, int ranks_per_task);

/* Takes a task's mapped hello, and adds the task's ranks. NULL if the hello is out of bounds, or is
 * the task's second. */
struct task *tasks_take_hello(struct tasks *tasks, struct bytes hello);

/* Numbers the tasks and the ranks, once all tasks have said hello. */
void tasks_sort(struct tasks *tasks);

/* After tasks_sort(). NULL if the rank is not on this node. */
struct rank *rank_find(const struct tasks *tasks, uint32_t number);

static inline bool rank_has_ended(const struct rank *rank, uint32_t epoch)
{
    if (rank->program && epoch + 1 == rank->programs)
        return false;
    return rank->task->exited || epoch < rank->programs;
}

static inline const struct task_hello *task_hello(const struct task *task)
{
    return task->hello.data;
}

/* The value in the task's environment, or NULL. Only during the launch. */
const char *task_variable(const struct task *task, const char *name);
