/* Reads the local ranks' status pages, for straggler queries and for `gcoll status`. */
#include "launch/agent/ranks/stragglers.h"

#include <stdlib.h>
#include <unistd.h>

#include "launch/agent/ranks/program.h"
#include "proto/snapshot.h"
#include "util/clock.h"
#include "util/machine_file.h"
#include "util/ranges.h"

enum {
    MAX_ABSENT_TOLD = 8
};

/* Stopped by a signal, or in a debugger. In /proc/PID/stat the state follows the process's name,
 * which may hold any character. */
static bool process_is_stopped(uint32_t pid)
{
    char text[512];
    const char *end = pid && machine_file_read(text, sizeof(text), "/proc/%u/stat", pid)
                          ? strrchr(text, ')')
                          : NULL;

    return end && end[1] == ' ' && (end[2] == 'T' || end[2] == 't');
}

static enum task_phase phase_of(const struct task *task)
{
    return task->exited         ? PHASE_EXITED
           : agent.table_fd < 0 ? PHASE_LAUNCHING
           : task->program      ? PHASE_IN_PROGRAM
           : task->programs     ? PHASE_AFTER_PROGRAM
                                : PHASE_BEFORE_PROGRAM;
}

static void task_look(const struct task *task, uint32_t epoch, struct task_snapshot *seen)
{
    const struct activity *activity = program_activity(task, epoch);

    *seen = (struct task_snapshot){ .rank = task->rank,
                                    .pid = task->program ? task->program->pid : task->pid,
                                    .phase = phase_of(task),
                                    .programs = task->programs };
    seen->stopped = !task->exited && process_is_stopped(seen->pid);
    if (activity)
        seen->activity = *activity;
}

/* False if the rank does not hold the collective up, or is not known to. */
static bool absence_describe(const struct task *task, const struct event *query, bool listed,
                             struct error *text)
{
    struct task_snapshot seen;
    struct activity *activity = &seen.activity;

    task_look(task, query->epoch, &seen);
    const struct activity_mark *mark = activity_mark_of(activity, query->comm);
    bool absent = mark ? count_is_behind(mark->started, (uint32_t)query->code)
                       : listed && (task->programs <= query->epoch || activity_is_whole(activity));

    text_make_plain(activity->wait.call.name, sizeof(activity->wait.call.name));
    if (!absent) {
        error_format(text, "has arrived, but is stopped");
        return mark && seen.stopped && count_is_behind(mark->ended, (uint32_t)query->code);
    }
    error_format(text, "never arrived (it ");
    if (seen.stopped)
        error_append(text, "is stopped)");
    else if (task_has_ended(task, query->epoch))
        error_append(text, "has exited)");
    else if (task->programs <= query->epoch)
        error_append(text, "has made no gcoll call)");
    else if (activity->wait.since_ms)
        error_append(text, "waits in another call, on '%s')", activity->wait.call.name);
    else
        error_append(text, "is busy elsewhere)");
    return true;
}

static void member_note(uint32_t rank, void *listed)
{
    const struct task *task = task_of_rank(rank);

    if (task)
        ((bool *)listed)[task->local] = true;
}

void stragglers_answer(const struct event *query)
{
    bool listed[MAX_LOCAL_TASKS] = { false };
    struct error text;

    if (!agent.by_rank)
        return;
    rank_list_each(query->text, agent.agent_args.order.world_size, member_note, listed);
    for (int i = 0, told = 0; i < agent.task_count && told < MAX_ABSENT_TOLD; i++) {
        if (!absence_describe(agent.by_rank[i], query, listed[i], &text))
            continue;
        told++;
        event_announce(MESSAGE_ABSENT, query->epoch, agent.by_rank[i]->rank, query->comm,
                       query->code, text.text);
    }
}

void stragglers_send_snapshot(struct client *client)
{
    const struct task_order *order = &agent.agent_args.order;
    size_t bytes = sizeof(struct node_snapshot) + agent.task_count * sizeof(struct task_snapshot);
    struct node_snapshot *snapshot = aligned_alloc(_Alignof(struct node_snapshot), bytes);

    if (!snapshot)
        exit(EXIT_FAILURE);
    memset(snapshot, 0, bytes);
    text_copy(snapshot->release, sizeof(snapshot->release), PACKAGE_VERSION);
    text_copy(snapshot->node, sizeof(snapshot->node), order->node);
    snapshot->job = order->job;
    snapshot->leading_job = order->leading_job;
    snapshot->step = order->step;
    snapshot->world_size = order->world_size;
    snapshot->id = (uint64_t)getpid();
    /* A task that has not said hello has no rank yet. */
    for (const struct task *task = agent.tasks; task < agent.tasks + agent.task_count; task++)
        if (task->pid)
            task_look(task, task->programs - 1, &snapshot->tasks[snapshot->task_count++]);
    snapshot->now_ms = clock_ms();
    int fd = sealed_create("gcoll-snapshot", snapshot, bytes);

    if (fd >= 0) {
        message_send(client->watch.fd, &(struct message){ .kind = MESSAGE_SNAPSHOT }, &fd, 1);
        close(fd);
    }
    free(snapshot);
    client_close(client);
}
