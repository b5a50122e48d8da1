/* Answers attach requests, keeps each epoch's shared memory, and passes on the programs' messages
 * and their ends. */
#include "launch/agent/ranks/program.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "gcoll.h"
#include "plan/dead_ports.h"
#include "proto/heap.h"
#include "proto/stream_memory.h"
#include "util/clock.h"
#include "util/close_failing.h"

struct epoch {
    LIST_ENTRY(epoch) others;
    uint32_t number;
    int memory_fd, heap_fd;
    struct bytes states; /* the memory's first pages */
};

/* Wakes the ranks that wait for one that has ended. */
static void waiters_ring(const struct programs *programs, const struct epoch *epoch, int ended)
{
    for (int local = 0; local < programs->tasks->rank_count; local++) {
        struct rank_state *state = shared_state(epoch->states.data, local);

        if (!state->ended && local_set_holds(&state->awaited, ended) &&
            doorbell_ring(programs->ring_fd, &state->doorbell) < 0)
            log_write(&programs->step->log, LEVEL_WARN, "cannot wake rank %u: %s",
                      programs->tasks->ranks[local]->number, cause_text(programs->step, errno));
    }
}

/* As programs_add_use(). */
static bool epoch_add_use(const struct programs *programs, const struct epoch *epoch,
                          struct port_use by_rail[MAX_RAILS])
{
    if (!table_fabric(programs->step->plan.table))
        return false;
    for (int local = 0; local < programs->tasks->rank_count; local++)
        for (int rail = 0; rail < MAX_RAILS; rail++)
            by_rail[rail].bytes += shared_state(epoch->states.data, local)->fabric_bytes[rail];
    return shared_state(epoch->states.data, 0)->fallback_told;
}

bool programs_add_use(const struct programs *programs, struct port_use by_rail[MAX_RAILS])
{
    bool fell_back = programs->fell_back;
    const struct epoch *epoch;

    LIST_FOREACH (epoch, &programs->epochs, others)
        fell_back |= epoch_add_use(programs, epoch, by_rail);
    return fell_back;
}

/* Tells the epoch's ranks who has ended, and frees it once all have. */
static void epoch_update(struct programs *programs, struct epoch *epoch)
{
    const struct tasks *tasks = programs->tasks;
    bool all_ended = true;

    for (int local = 0; local < tasks->rank_count; local++) {
        bool ended = rank_has_ended(tasks->ranks[local], epoch->number);

        all_ended &= ended;
        if (ended && !atomic_exchange(&shared_state(epoch->states.data, local)->ended, 1))
            waiters_ring(programs, epoch, local);
    }
    if (all_ended) {
        programs->fell_back |=
            epoch_add_use(programs, epoch, programs->links->paths.ports->use[RAILS_FABRIC]);
        LIST_REMOVE(epoch, others);
        sealed_unmap(&epoch->states);
        close(epoch->memory_fd);
        close(epoch->heap_fd);
        free(epoch);
    }
}

/* The rank's program or its task has ended. */
static void rank_update(struct programs *programs, struct rank *rank)
{
    links_retire(rank);
    relay_rank_ended(programs->relay, rank);
    agreements_look(&programs->agreements);
    for (struct epoch *epoch = LIST_FIRST(&programs->epochs), *next; epoch; epoch = next) {
        next = LIST_NEXT(epoch, others);
        epoch_update(programs, epoch);
    }
}

static struct epoch *epoch_find(const struct programs *programs, uint32_t number)
{
    struct epoch *epoch;

    LIST_FOREACH (epoch, &programs->epochs, others)
        if (epoch->number == number)
            break;
    return epoch;
}

static int memory_create(const char *name, size_t bytes)
{
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd >= 0 && (ftruncate(fd, (off_t)bytes) < 0 ||
                    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0))
        return close_failing(fd);
    return fd;
}

/* An epoch's shared memory is created on first use. Returns NULL with errno. */
static const struct epoch *epoch_get(struct programs *programs, uint32_t number)
{
    struct epoch *epoch = epoch_find(programs, number);
    int ranks = programs->tasks->rank_count;
    struct bytes states = { MAP_FAILED, (size_t)ranks * SHARED_STATE_BYTES };

    if (epoch)
        return epoch;
    int fd = memory_create("gcoll-node", stream_pools_end(ranks));
    int heap_fd = fd < 0 ? -1 : memory_create("gcoll-heap", heap_file_bytes(ranks));

    if (heap_fd >= 0)
        states.data = mmap(NULL, states.size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (states.data == MAP_FAILED) {
        close_failing(fd);
        close_failing(heap_fd);
        return NULL;
    }
    epoch = allocate(sizeof(*epoch));
    *epoch =
        (struct epoch){ .number = number, .memory_fd = fd, .heap_fd = heap_fd, .states = states };
    LIST_INSERT_HEAD(&programs->epochs, epoch, others);
    epoch_update(programs, epoch);
    return epoch_find(programs, number);
}

const struct activity *program_activity(const struct programs *programs, const struct rank *rank,
                                        uint32_t number)
{
    const struct epoch *epoch = epoch_find(programs, number);

    return epoch ? &shared_state(epoch->states.data, rank->local)->activity : NULL;
}

static void worker_missing(struct workers *workers, struct rank *rank)
{
    struct programs *programs = container_of(workers, struct programs, workers);

    notices_take_failure(&programs->notices, rank, STATUS_NEVER_STARTED);
    rank->is_missing = true;
    rank->programs++;
    rank_update(programs, rank);
}

void programs_init(struct programs *programs)
{
    notices_init(&programs->notices, programs->tree, programs->tasks);
    agreements_init(&programs->agreements, programs->tree, programs->tasks);
    programs->workers =
        (struct workers){ programs->tree, programs->tasks, .missing = worker_missing };
    workers_init(&programs->workers);
}

int programs_prepare(struct programs *programs)
{
    if ((programs->ring_fd = doorbell_open(NULL)) < 0)
        return -1;
    return epoch_get(programs, 0) ? 0 : -1;
}

void *programs_add_profile(struct programs *programs, size_t page_bytes)
{
    size_t bytes = programs->tasks->rank_count * page_bytes;
    int fd = memory_create("gcoll-profile", bytes);
    void *pages =
        fd < 0 ? MAP_FAILED : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (pages == MAP_FAILED)
        return NULL;
    programs->profile_fd = fd;
    return pages;
}

static bool attach_reply_send(struct programs *programs, struct client *client, struct rank *rank,
                              int flags)
{
    const struct step *step = programs->step;
    uint32_t number = workers_admit(&programs->workers, rank, client->pid, flags);

    if (number > rank->programs) {
        rank->programs = number;
        rank_update(programs, rank);
    }
    struct message reply = { .kind = MESSAGE_ATTACH_REPLY };
    const struct epoch *epoch = epoch_get(programs, rank->programs);

    /* The launch prints no warnings in a step that did not ask for gcoll, but this step turns
     * out to use it. */
    if (step->args.task.unasked && rank->number == 0 && rank->programs == 0) {
        struct error lines;

        error_format(&lines, "%s\n", step->plan.transport.downgrade.text);
        dead_ports_warn(&step->plan, &lines);
        text_copy(reply.text, sizeof(reply.text), lines.text);
    }
    if (epoch)
        client_send_many(
            client, &reply,
            (int[]){ step->table_fd, epoch->memory_fd, epoch->heap_fd, programs->profile_fd },
            programs->profile_fd ? 4 : 3);
    return epoch;
}

void program_attach(struct programs *programs, struct client *client, const struct message *request)
{
    const struct step *step = programs->step;
    struct rank *rank = step->table_fd >= 0 ? rank_find(programs->tasks, request->rank) : NULL;
    const char *node = step->args.task.node;

    /* The last program may have ended a moment ago. */
    if (rank && rank->program)
        client_catch_up(rank->program);
    if (request->version != WIRE_VERSION) {
        client_refuse(client, GCOLL_ERR_LAUNCH,
                      "this libgcoll is from another release than gcoll " PACKAGE_VERSION
                      " on %s; mount the host's libgcoll into the container, or build that "
                      "release's there",
                      node);
    } else if (!rank || rank->task->exited) {
        client_refuse(client, GCOLL_ERR_LAUNCH,
                      "no task with rank %u runs on %s; leave " RANK_VARIABLE " as gcoll sets it",
                      request->rank, node);
    } else if (rank->is_missing) {
        struct error cause;

        rank_failure_describe(rank->number, node, STATUS_NEVER_STARTED, &cause);
        client_refuse(client, GCOLL_ERR_LAUNCH, "%s", cause.text);
    } else if (step->args.settings.workers && rank->program) {
        client_refuse(client, GCOLL_ERR_CLAIMED,
                      "another process on %s is already the worker with LOCAL_RANK=%u; under "
                      "--gcoll-workers, give each its own",
                      node, rank->number - rank->task->first_rank);
    } else if (!step->args.settings.workers && request->rail > 1 && !getenv(request->text)) {
        /* The text names the launcher's variable. If the agent has it too, the step inherited it.
         */
        client_refuse(client, GCOLL_ERR_CLAIMED,
                      "this process is one of %u workers that a launcher started in the task of "
                      "rank %u on %s, and a task is only one rank; add --gcoll-workers=%u, or "
                      "start one task per process with --ntasks-per-node",
                      request->rail, request->rank, node, request->rail);
    } else if (rank->program) {
        client_refuse(client, GCOLL_ERR_CLAIMED,
                      "another process on %s is already rank %u; start one task per process, with "
                      "--ntasks-per-node, or declare a launcher's with --gcoll-workers",
                      node, request->rank);
    } else if (!attach_reply_send(programs, client, rank, request->code)) {
        client_refuse(client, GCOLL_ERR_SYSTEM, "cannot hand over the shared memory on %s: %s",
                      node, cause_text(step, errno));
    } else {
        client->rank = rank;
        rank->program = client;
        rank->programs++;
        log_write(&step->log, LEVEL_DEBUG, "process %u has attached as program %u of rank %u",
                  client->pid, rank->programs, rank->number);
        links_attach(programs->links, rank, epoch_get(programs, rank->programs - 1)->memory_fd);
        relay_hand_over(programs->relay, rank);
        rank->told = NULL;
        notices_tell(&programs->notices, rank);
    }
}

void program_take_message(struct programs *programs, struct rank *rank,
                          const struct message *message, int fd)
{
    if (message->kind == MESSAGE_LINK_WANTED || message->kind == MESSAGE_LINK_TAKEN) {
        link_take_message(programs->links, rank, message);
    } else if (message->kind == MESSAGE_JOURNAL || message->kind == MESSAGE_RELAY) {
        relay_take_message(programs->relay, rank, message, fd);
    } else {
        notices_take_message(&programs->notices, rank, message);
        agreements_take_message(&programs->agreements, rank, message, fd);
    }
}

void program_closed(struct programs *programs, struct rank *rank)
{
    log_write(&programs->step->log, LEVEL_DEBUG, "program %u of rank %u has ended", rank->programs,
              rank->number);
    rank->program = NULL;
    rank->program_ended_ms = clock_ms();
    workers_program_closed(&programs->workers, rank);
    rank_update(programs, rank);
}

void programs_task_exited(struct programs *programs, struct task *task, int status)
{
    const struct tasks *tasks = programs->tasks;

    /* What a program said before it ended, such as why its communicator failed, comes first. */
    for (int i = 0; i < tasks->rank_count; i++)
        if (tasks->ranks[i]->task == task && tasks->ranks[i]->program)
            client_catch_up(tasks->ranks[i]->program);
    task->exited = true;
    for (int i = 0; i < tasks->rank_count; i++) {
        if (tasks->ranks[i]->task != task)
            continue;
        if (status != 0 && programs->step->table_fd >= 0 && !tasks->ranks[i]->is_missing)
            notices_take_failure(&programs->notices, tasks->ranks[i], status);
        rank_update(programs, tasks->ranks[i]);
    }
}

void programs_end(struct programs *programs)
{
    for (int i = 0; i < programs->tasks->rank_count; i++) {
        struct rank *rank = programs->tasks->ranks[i];

        rank->task->exited = true;
        if (rank->program)
            client_catch_up(rank->program);
        if (rank->program)
            client_close(rank->program);
        links_retire(rank);
    }
}
