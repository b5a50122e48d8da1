/* Keeps the node's tasks and ranks in order, and reads the tasks' environments. */
#include "launch/agent/task.h"

#include <envz.h>
#include <stdlib.h>

void tasks_init(struct tasks *tasks, int count, int ranks_per_task)
{
    *tasks = (struct tasks){ .count = count,
                             .ranks_per_task = ranks_per_task,
                             .each = allocate(count * sizeof(*tasks->each)),
                             .sorted = allocate(count * sizeof(*tasks->sorted)),
                             .ranks = allocate(sizeof(*tasks->ranks) * count * ranks_per_task) };
}

struct task *tasks_take_hello(struct tasks *tasks, struct bytes hello)
{
    const struct task_hello *said = hello.data;

    if (said->local >= (uint32_t)tasks->count || tasks->each[said->local].present ||
        said->gpu_count > GPU_MAX ||
        (hello.size > sizeof(*said) && ((const char *)said)[hello.size - 1] != '\0'))
        return NULL;
    struct task *task = &tasks->each[said->local];

    tasks->present++;
    task->present = true;
    task->pid = said->pid;
    task->first_rank = said->rank * tasks->ranks_per_task;
    task->hello = hello;
    for (int i = 0; i < tasks->ranks_per_task; i++) {
        struct rank *rank = tasks->ranks[tasks->rank_count++] = allocate(sizeof(*rank));

        *rank = (struct rank){ .number = task->first_rank + i, .task = task };
        TAILQ_INIT(&rank->handovers);
    }
    return task;
}

static int rank_compare(const void *first, const void *second)
{
    const struct rank *a = *(struct rank *const *)first, *b = *(struct rank *const *)second;

    return (a->number > b->number) - (a->number < b->number);
}

void tasks_sort(struct tasks *tasks)
{
    qsort(tasks->ranks, tasks->rank_count, sizeof(*tasks->ranks), rank_compare);
    for (int i = 0, task_count = 0; i < tasks->rank_count; i++) {
        struct rank *rank = tasks->ranks[i];

        rank->local = i;
        if (rank->number == rank->task->first_rank)
            tasks->sorted[rank->task->local = task_count++] = rank->task;
    }
}

struct rank *rank_find(const struct tasks *tasks, uint32_t number)
{
    const struct rank *key = &(struct rank){ .number = number };
    struct rank **found = bsearch(&key, tasks->ranks, tasks->rank_count, sizeof(key), rank_compare);

    return found ? *found : NULL;
}

const char *task_variable(const struct task *task, const char *name)
{
    return envz_get((const char *)(task_hello(task) + 1),
                    task->hello.size - sizeof(struct task_hello), name);
}
