/* Reads the local ranks' status pages, for straggler queries and for `gcoll status`. */
#include "launch/agent/ranks/stragglers.h"

#include <stdlib.h>
#include <unistd.h>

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

static enum task_phase phase_of(const struct step *step, const struct rank *rank)
{
    return rank->task->exited   ? PHASE_EXITED
           : step->table_fd < 0 ? PHASE_LAUNCHING
           : rank->program      ? PHASE_IN_PROGRAM
           : rank->programs     ? PHASE_AFTER_PROGRAM
                                : PHASE_BEFORE_PROGRAM;
}

static void rank_look(const struct programs *programs, const struct rank *rank, uint32_t epoch,
                      struct task_snapshot *seen)
{
    const struct activity *activity = program_activity(programs, rank, epoch);

    *seen = (struct task_snapshot){ .rank = rank->number,
                                    .pid = rank->program ? rank->program->pid : rank->task->pid,
                                    .phase = phase_of(programs->step, rank),
                                    .programs = rank->programs,
                                    .task_pid = rank->task->exited ? 0 : rank->task->pid };
    seen->stopped = !rank->task->exited && process_is_stopped(seen->pid);
    if (activity)
        seen->activity = *activity;
}

/* False if the rank does not hold the collective up, or is not known to. */
static bool absence_describe(const struct programs *programs, const struct rank *rank,
                             const struct straggler_query *query, bool listed, struct error *text)
{
    struct task_snapshot seen;
    struct activity *activity = &seen.activity;

    rank_look(programs, rank, query->epoch, &seen);
    const struct activity_mark *mark = activity_mark_of(activity, query->comm);
    bool absent = mark ? count_is_behind(mark->started, query->sequence)
                       : listed && (rank->programs <= query->epoch || activity_is_whole(activity));

    text_make_plain(activity->wait.call.name, sizeof(activity->wait.call.name));
    if (!absent) {
        error_format(text, "has arrived, but is stopped");
        return mark && seen.stopped && count_is_behind(mark->ended, query->sequence);
    }
    error_format(text, "never arrived (it ");
    if (seen.stopped)
        error_append(text, "is stopped)");
    else if (rank_has_ended(rank, query->epoch))
        error_append(text, "has exited)");
    else if (rank->programs <= query->epoch)
        error_append(text, "has made no gcoll call)");
    else if (activity->wait.since_ms)
        error_append(text, "waits in another call, on '%s')", activity->wait.call.name);
    else
        error_append(text, "is busy elsewhere)");
    return true;
}

struct members {
    const struct tasks *tasks;
    bool listed[MAX_LOCAL_TASKS];
};

static void member_note(uint32_t number, void *context)
{
    struct members *members = context;
    const struct rank *rank = rank_find(members->tasks, number);

    if (rank)
        members->listed[rank->local] = true;
}

void stragglers_answer(const struct programs *programs, const struct event *query)
{
    struct members members = { .tasks = programs->tasks };
    struct event answer = { EVENT_STRAGGLER, .straggler.query = query->query };

    rank_list_each(query->sentence.text, agent_args_rank_count(&programs->step->args), member_note,
                   &members);
    for (int i = 0, told = 0; i < members.tasks->rank_count && told < MAX_ABSENT_TOLD; i++) {
        const struct rank *rank = members.tasks->ranks[i];

        if (!absence_describe(programs, rank, &query->query, members.listed[i], &answer.sentence))
            continue;
        told++;
        answer.straggler.rank = rank->number;
        tree_publish(programs->tree, &answer);
    }
}

void stragglers_send_snapshot(const struct programs *programs, struct client *client)
{
    const struct task_args *args = &programs->step->args.task;
    const struct tasks *tasks = programs->tasks;
    size_t bytes = sizeof(struct node_snapshot) + tasks->rank_count * sizeof(struct task_snapshot);
    struct node_snapshot *snapshot =
        allocated(aligned_alloc(_Alignof(struct node_snapshot), bytes));

    memset(snapshot, 0, bytes);
    text_copy(snapshot->release, sizeof(snapshot->release), PACKAGE_VERSION);
    text_copy(snapshot->node, sizeof(snapshot->node), args->node);
    snapshot->job = args->job;
    snapshot->leading_job = args->leading_job;
    snapshot->step = args->step;
    snapshot->world_size = agent_args_rank_count(&programs->step->args);
    snapshot->id = (uint64_t)getpid();
    snapshot->task_count = tasks->rank_count;
    for (int i = 0; i < tasks->rank_count; i++)
        rank_look(programs, tasks->ranks[i], tasks->ranks[i]->programs - 1, &snapshot->tasks[i]);
    snapshot->now_ms = clock_ms();
    int fd = sealed_create("gcoll-snapshot", snapshot, bytes);

    if (fd >= 0) {
        message_send(client->watch.fd, &(struct message){ .kind = MESSAGE_SNAPSHOT }, &fd, 1);
        close(fd);
    }
    free(snapshot);
    client_close(client);
}
