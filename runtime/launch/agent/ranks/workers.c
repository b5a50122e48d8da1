/* Chooses a worker's epoch, and keeps the deadline for a task's workers: see workers.h. */
#include "launch/agent/ranks/workers.h"

#include <time.h>
#include <unistd.h>

#include "util/machine_file.h"

enum {
    START_TIME_FIELD = 22, /* of /proc/PID/stat, where the name is the second */
    CHECK_MS = 250,
};

static int64_t ticks_now(void)
{
    int64_t per_second = sysconf(_SC_CLK_TCK);
    struct timespec now;

    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * per_second + now.tv_nsec * per_second / 1000000000;
}

/* A process that cannot be seen is taken to be new. */
static int64_t process_start_ticks(uint32_t pid)
{
    char text[1024];
    const char *at =
        machine_file_read(text, sizeof(text), "/proc/%u/stat", pid) ? strrchr(text, ')') : NULL;

    for (int field = 2; at && field < START_TIME_FIELD; field++)
        at = strchr(at + 1, ' ');
    return at ? strtoll(at, NULL, 10) : INT64_MAX;
}

static void deadline_check(struct timer *timer)
{
    struct workers *workers = container_of(timer, struct workers, deadline);
    const struct step *step = workers->tree->step;

    for (int i = 0; i < workers->tasks->rank_count; i++) {
        struct rank *rank = workers->tasks->ranks[i];
        const struct task *task = rank->task;

        if (!task->workers_due_ms || task->exited || rank->programs > 0)
            continue;
        if (step->loop->clock() >= task->workers_due_ms)
            workers->missing(workers, rank);
        else
            timer_set(timer, CHECK_MS);
    }
}

uint32_t workers_admit(struct workers *workers, struct rank *rank, uint32_t pid, int flags)
{
    const struct step *step = workers->tree->step;
    uint32_t epoch = workers->ended_epochs;

    if (!step->args.settings.workers)
        return rank->programs;
    /* A worker that its launcher vouches for may take as long as it likes. */
    if (!(flags & ATTACH_COUNTED) && !rank->task->workers_due_ms) {
        rank->task->workers_due_ms = step->loop->clock() + step->args.settings.timeout_ms;
        timer_set(&workers->deadline, CHECK_MS);
    }
    rank->is_restarted = flags & ATTACH_RESTARTED;
    if (!rank->is_restarted)
        return rank->programs;
    epoch -= epoch > 0 && process_start_ticks(pid) <= workers->ended_ticks;
    epoch = epoch > rank->programs ? epoch : rank->programs;
    if (epoch > 0)
        tree_publish(workers->tree,
                     &(struct event){ EVENT_WORKER_RESTARTED, .worker_epoch = epoch });
    return epoch;
}

void workers_program_closed(const struct workers *workers, const struct rank *rank)
{
    if (rank->is_restarted)
        tree_publish(workers->tree,
                     &(struct event){ EVENT_WORKER_ENDED, .worker_epoch = rank->programs - 1 });
}

void workers_take_event(struct workers *workers, const struct event *event)
{
    if (event->kind == EVENT_WORKER_ENDED && event->worker_epoch >= workers->ended_epochs) {
        workers->ended_epochs = event->worker_epoch + 1;
        workers->ended_ticks = ticks_now();
    }
}

void workers_init(struct workers *workers)
{
    workers->deadline = (struct timer){ workers->tree->step->loop, .due = deadline_check };
}
