/* Answers attach requests, keeps each epoch's shared memory, and announces tasks that fail. */
#include "launch/agent/ranks/program.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gcoll.h"
#include "launch/agent/overlay/event.h"
#include "launch/agent/ranks/journal.h"
#include "launch/agent/ranks/link.h"
#include "util/clock.h"

enum {
    MAX_EXITS_TOLD = 8
};

struct epoch {
    LIST_ENTRY(epoch) others;
    uint32_t number;
    int memory_fd;
    void *states; /* the memory's first pages */
};

static LIST_HEAD(, epoch) epochs;
static int doorbells[MAX_DOORBELLS];

static size_t states_bytes(void)
{
    return (size_t)agent.task_count * SHARED_STATE_BYTES;
}

/* Tells the epoch's ranks who has ended, and frees it once all have. */
static void epoch_update(struct epoch *epoch)
{
    bool all_ended = true, changed = false;

    for (int local = 0; local < agent.task_count; local++) {
        bool ended = task_has_ended(agent.by_rank[local], epoch->number);

        all_ended &= ended;
        if (ended)
            changed |= !atomic_exchange(&shared_state(epoch->states, local)->ended, 1);
    }
    for (int i = 0; changed && i < shared_doorbell_count(agent.task_count); i++)
        eventfd_write(doorbells[i], 1);
    if (all_ended) {
        LIST_REMOVE(epoch, others);
        munmap(epoch->states, states_bytes());
        close(epoch->memory_fd);
        free(epoch);
    }
}

static void epochs_update(void)
{
    for (struct epoch *epoch = LIST_FIRST(&epochs), *next; epoch; epoch = next) {
        next = LIST_NEXT(epoch, others);
        epoch_update(epoch);
    }
}

/* Finds or creates the epoch. Returns NULL with errno on failure. */
static struct epoch *epoch_get(uint32_t number)
{
    struct epoch *epoch;
    void *states = MAP_FAILED;

    LIST_FOREACH (epoch, &epochs, others)
        if (epoch->number == number)
            return epoch;
    int fd = memfd_create("gcoll-node", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd < 0)
        return NULL;
    if (ftruncate(fd, (off_t)shared_bytes(agent.task_count)) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0)
        states = mmap(NULL, states_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (states == MAP_FAILED) {
        close(fd);
        return NULL;
    }
    epoch = allocate(sizeof(*epoch));
    *epoch = (struct epoch){ .number = number, .memory_fd = fd, .states = states };
    LIST_INSERT_HEAD(&epochs, epoch, others);
    epoch_update(epoch);
    return epoch;
}

const struct activity *program_activity(const struct task *task, uint32_t number)
{
    const struct epoch *epoch;

    LIST_FOREACH (epoch, &epochs, others)
        if (epoch->number == number)
            return &shared_state(epoch->states, task->local)->activity;
    return NULL;
}

int programs_prepare(struct error *error)
{
    bool rung = true;

    for (int i = 0; i < shared_doorbell_count(agent.task_count) && rung; i++)
        rung = (doorbells[i] = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) >= 0;
    if (!rung || !epoch_get(0))
        return error_set(error, "cannot make the node's shared memory: %s", cause_text(errno));
    return 0;
}

static bool grant_send(struct client *client, const struct task *task)
{
    struct message grant = { .kind = MESSAGE_ATTACH_REPLY };
    const struct epoch *epoch = epoch_get(task->programs);
    int fds[MESSAGE_MAX_FDS] = { agent.table_fd, epoch ? epoch->memory_fd : -1 };
    int count = shared_doorbell_count(agent.task_count);

    /* The launch prints no warnings in a step that did not ask for gcoll, but this step turns
     * out to use it. */
    if (agent.agent_args.order.unasked && task->rank == 0 && task->programs == 0)
        text_copy(grant.text, sizeof(grant.text), agent.step_plan.transport.downgrade.text);
    memcpy(fds + 2, doorbells, count * sizeof(int));
    return epoch && message_send(client->watch.fd, &grant, fds, 2 + count) == 0;
}

void program_claim(struct client *client, const struct message *claim)
{
    struct task *task = agent.table_fd >= 0 ? task_of_rank(claim->rank) : NULL;
    const char *node = agent.agent_args.order.node;

    /* The last program may have ended a moment ago. */
    if (task && task->program)
        client_catch_up(task->program);
    if (claim->version != WIRE_VERSION) {
        client_refuse(client, GCOLL_ERR_LAUNCH,
                      "this libgcoll is from another release than gcoll " PACKAGE_VERSION
                      " on %s; mount the host's libgcoll into the container, or build that "
                      "release's there",
                      node);
    } else if (!task || task->exited) {
        client_refuse(client, GCOLL_ERR_LAUNCH,
                      "no task with rank %u runs on %s; leave " RANK_VARIABLE " as gcoll sets it",
                      claim->rank, node);
    } else if (claim->rail > 1 && !getenv(claim->text)) {
        /* The text names the launcher's variable. If the agent has it too, the step inherited it.
         */
        client_refuse(client, GCOLL_ERR_CLAIMED,
                      "this process is one of %u workers that a launcher started in the task of "
                      "rank %u on %s, and a task is only one rank; start one task per process, "
                      "with --ntasks-per-node, in place of a launcher such as torchrun",
                      claim->rail, claim->rank, node);
    } else if (task->program) {
        client_refuse(client, GCOLL_ERR_CLAIMED,
                      "another process on %s is already rank %u; start one task per process, with "
                      "--ntasks-per-node, in place of a launcher such as torchrun",
                      node, claim->rank);
    } else if (!grant_send(client, task)) {
        client_refuse(client, GCOLL_ERR_SYSTEM, "cannot hand over the shared memory on %s: %s",
                      node, cause_text(errno));
    } else {
        client->task = task;
        task->program = client;
        task->programs++;
        links_hand_over(task);
        event_hand_over(task);
    }
}

void program_hear(struct task *task, const struct message *message)
{
    if (message->kind == MESSAGE_LINK_WANTED)
        link_want(task, task->programs - 1, message->rank, message->rail);
    else if (message->kind == MESSAGE_COMM_FAILED || message->kind == MESSAGE_STRAGGLERS)
        event_announce(message->kind, task->programs - 1, 0, message->comm, message->code,
                       message->text);
}

void program_closed(struct task *task)
{
    task->program = NULL;
    task->program_ended_ms = clock_ms();
    journal_settle(task);
    links_retire(task);
    epochs_update();
}

static void exit_announce(const struct task *task, int status)
{
    static int told;
    bool ended_with_it =
        task->programs > 0 && clock_ms() - task->program_ended_ms < EXIT_STATUS_WAIT_MS;
    uint32_t epoch = task->programs - (task->program || ended_with_it);
    const char *node = agent.agent_args.order.node;
    struct error text;

    if (told++ >= MAX_EXITS_TOLD)
        return;
    if (WIFSIGNALED(status))
        error_format(&text, "rank %u on %s was killed by signal %d (%s); see that rank's output",
                     task->rank, node, WTERMSIG(status), strsignal(WTERMSIG(status)));
    else
        error_format(&text, "rank %u on %s exited with status %d; see that rank's output",
                     task->rank, node, WEXITSTATUS(status));
    event_announce(WIFSIGNALED(status) ? MESSAGE_RANK_KILLED : MESSAGE_RANK_EXITED, epoch,
                   task->rank, 0, GCOLL_ERR_PEER, text.text);
}

void program_task_exited(struct task *task, int status)
{
    if (task->program)
        client_catch_up(task->program);
    task->exited = true;
    if (status != 0 && agent.table_fd >= 0)
        exit_announce(task, status);
    links_retire(task);
    epochs_update();
}

void programs_end(void)
{
    for (int i = 0; i < agent.task_count; i++) {
        struct task *task = &agent.tasks[i];

        task->exited = true;
        if (task->program)
            client_close(task->program);
        links_retire(task);
    }
}
