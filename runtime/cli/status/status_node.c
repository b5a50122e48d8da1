/* Asks this machine's agents for snapshots of their ranks, and turns those into JSON. Agents'
 * sockets have random names, so they are found in /proc/net/unix. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/inspect.h"
#include "cli/status/status.h"
#include "proto/message.h"
#include "proto/snapshot.h"
#include "util/clock.h"
#include "util/close_failing.h"

enum {
    ANSWER_TIMEOUT_MS = 2000,
    ID_TEXT_BYTES = 17
};

static json_t *plain_string(const char *text, size_t bytes)
{
    char copy[MEMBERS_TEXT_BYTES];

    memcpy(copy, text, bytes);
    text_make_plain(copy, bytes);
    return json_string(copy);
}

static const char *id_text(uint64_t id, char text[ID_TEXT_BYTES])
{
    snprintf(text, ID_TEXT_BYTES, "%016" PRIx64, id);
    return text;
}

static json_t *call_json(const struct activity_mark *mark)
{
    char text[160], id[ID_TEXT_BYTES];

    gcoll_private_describe_call(mark->call, mark->count_word, text, sizeof(text));
    return json_pack("{s:s, s:o, s:s, s:I, s:I}", "comm", id_text(mark->comm, id), "communicator",
                     plain_string(mark->name, sizeof(mark->name)), "call", text, "number",
                     (json_int_t)mark->number, "place", (json_int_t)mark->started);
}

/* A rank that has not had to wait, or was stopped at once, has no record of a wait: only the
 * communicator's progress counters (its `mark`) show the call. */
static json_t *current_call_json(const struct activity *activity, int64_t now_ms)
{
    const struct activity_wait *wait = &activity->wait;

    if (wait->since_ms) {
        json_t *call = call_json(&wait->call);

        json_object_update_new(call, json_pack("{s:f, s:i, s:o}", "seconds",
                                               ((double)now_ms - (double)wait->since_ms) / 1000,
                                               "awaited", wait->awaited, "members",
                                               plain_string(wait->members, sizeof(wait->members))));
        return call;
    }
    for (uint32_t i = 0; i < activity->marks_taken && i < ACTIVITY_MARKS; i++)
        if (activity->marks[i].started != activity->marks[i].ended)
            return call_json(&activity->marks[i]);
    return json_null();
}

static json_t *rank_json(const struct task_snapshot *task, int64_t now_ms)
{
    static const char *const phases[PHASE_COUNT] = { "launching", "no gcoll call yet", "running",
                                                     "program ended", "exited" };
    const struct activity *activity = &task->activity;
    json_t *started = json_object();
    char id[ID_TEXT_BYTES];

    for (uint32_t i = 0; i < activity->marks_taken && i < ACTIVITY_MARKS; i++)
        json_object_set_new(started, id_text(activity->marks[i].comm, id),
                            json_integer(activity->marks[i].started));
    return json_pack("{s:I, s:I, s:I, s:b, s:s, s:I, s:b, s:o, s:o}", "rank",
                     (json_int_t)task->rank, "pid", (json_int_t)task->pid, "task",
                     (json_int_t)task->task_pid, "attached", task->phase == PHASE_IN_PROGRAM,
                     "state", task->stopped ? "stopped" : phases[task->phase % PHASE_COUNT],
                     "programs", (json_int_t)task->programs, "whole", activity_is_whole(activity),
                     "started", started, "call",
                     task->phase == PHASE_IN_PROGRAM ? current_call_json(activity, now_ms)
                                                     : json_null());
}

void status_snapshot_add(struct bytes bytes, long job, long step, json_t *snapshots)
{
    const struct node_snapshot *node = bytes.data;

    if ((job != ANY && job != node->job) || (step != ANY && step != node->step))
        return;
    if (strncmp(node->release, PACKAGE_VERSION, sizeof(node->release)) != 0 ||
        node->task_count > (bytes.size - sizeof(*node)) / sizeof(node->tasks[0])) {
        fprintf(stderr, "gcoll: step %u.%u runs under another release; use that one's gcoll\n",
                node->job, node->step);
        return;
    }
    json_t *ranks = json_array();

    for (uint32_t i = 0; i < node->task_count; i++)
        json_array_append_new(ranks, rank_json(&node->tasks[i], node->now_ms));
    json_array_append_new(snapshots,
                          json_pack("{s:I, s:I, s:I, s:I, s:o, s:o}", "job",
                                    (json_int_t)node->leading_job, "step", (json_int_t)node->step,
                                    "agent", (json_int_t)(node->job ? 0 : node->id), "size",
                                    (json_int_t)node->world_size, "node",
                                    plain_string(node->node, sizeof(node->node)), "ranks", ranks));
}

/* Anybody can listen under such a name. slurmstepd does so as root, and `gcoll run` as the user.
 * Returns the socket on which the answer will come, or -1. */
static int agent_ask(const char *name)
{
    struct ucred peer;
    socklen_t length = sizeof(peer);
    int fd = agent_socket_connect_within(name, 0);

    if (fd >= 0 && (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) < 0 ||
                    (peer.uid != 0 && peer.uid != geteuid()) ||
                    message_send(fd, &(struct message){ .kind = MESSAGE_SNAPSHOT }, NULL, 0) < 0))
        return close_failing(fd);
    return fd;
}

/* Another user's agent runs as that user, who could have it say anything. */
static void answer_take(int fd, int timeout_ms, long job, long step, json_t *snapshots)
{
    struct descriptors descriptors = { 0 };
    struct bytes bytes = { 0 };
    struct message message;
    struct stat status;

    if (message_receive(fd, &message, &descriptors, timeout_ms) > 0 &&
        message.kind == MESSAGE_SNAPSHOT && descriptors.count == 1 &&
        fstat(descriptors.fds[0], &status) == 0 && status.st_uid == geteuid() &&
        sealed_map(descriptors.fds[0], sizeof(struct node_snapshot), &bytes) == 0)
        status_snapshot_add(bytes, job, step, snapshots);
    sealed_unmap(&bytes);
    descriptors_close(&descriptors);
    close(fd);
}

void status_ask_here(long job, long step, json_t *snapshots)
{
    FILE *sockets = fopen("/proc/net/unix", "re");
    json_t *names = json_object(), *fd;
    char line[512];
    const char *name;

    if (!sockets)
        cli_fail(EXIT_FAILURE, "cannot read /proc/net/unix, which lists the agents; mount /proc");
    /* A listener's connections are listed under its name too. */
    while (fgets(line, sizeof(line), sockets)) {
        line[strcspn(line, "\n")] = '\0';
        if ((name = strstr(line, " @" AGENT_NAME_PREFIX)))
            json_object_set_new(names, name + 2, json_integer(-1));
    }
    fclose(sockets);
    /* Asks all agents at once, so that those of suspended jobs share one wait. */
    json_object_foreach (names, name, fd)
        json_integer_set(fd, agent_ask(name));
    int64_t deadline_ms = clock_ms() + ANSWER_TIMEOUT_MS;

    json_object_foreach (names, name, fd)
        if (json_integer_value(fd) >= 0)
            answer_take((int)json_integer_value(fd), clock_ms_until(deadline_ms), job, step,
                        snapshots);
    json_decref(names);
}
