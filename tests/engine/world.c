/* Schedules the ranks and their agents, and passes messages between them. The linker sends the
 * engine's calls of sched_yield() and epoll_wait() here: see engine.am. */
#include "tests/engine/world.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/fault/failure.h"
#include "tests/engine/dice.h"
#include "tests/engine/fiber.h"
#include "tests/unit/table_fixture.h"
#include "util/ranges.h"

enum {
    START_MS = 1000,
    HANG_MS = 200000,
    AGENT_PERIOD_NS = 10 * MS,
    MAIL_DELAY_BITS = 26, /* up to 67 ms, well within the engine's grace periods */
    MAX_CALLS = 8
};

struct process {
    struct fiber *fiber; /* NULL once it has returned */
    int64_t wake_ns;
    int64_t mail_ns; /* from when it sees what the agent has sent */
    bool asleep;     /* in epoll, so that the network and the agent wake it */
    bool killed, wrapper_lives;
    int exit_code;
};

static struct world world;
static struct process ranks[WORLD_MAX_RANKS];
static void (*rank_program)(struct context *context);
static int running = -1, yield_bits;
static uint64_t dice;

static struct {
    struct pollfd sockets[WORLD_MAX_RANKS];
    int64_t served_ns;
    bool unserved; /* a rank has run since */
} agent;

static struct later_call {
    int64_t due_ns;
    void (*function)(void *argument);
    void *argument;
} calls[MAX_CALLS];
static int call_count;

static int64_t earlier(int64_t a_ns, int64_t b_ns)
{
    return a_ns < b_ns ? a_ns : b_ns;
}

void world_compute(int64_t ns)
{
    ranks[running].wake_ns = ns == NEVER ? NEVER : virtual_ns + ns;
    fiber_pause();
}

int world_running_rank(void)
{
    return running;
}

void world_set_exit(bool wrapper_lives, int code)
{
    ranks[running].wrapper_lives = wrapper_lives;
    ranks[running].exit_code = code;
}

void world_call_after(int64_t ns, void (*function)(void *argument), void *argument)
{
    assert(call_count < MAX_CALLS);
    calls[call_count++] = (struct later_call){ virtual_ns + ns, function, argument };
}

int __wrap_sched_yield(void);
int __wrap_epoll_wait(int fd, struct epoll_event *events, int room, int timeout_ms);
int __real_epoll_wait(int fd, struct epoll_event *events, int room, int timeout_ms);

int __wrap_sched_yield(void)
{
    world_compute(1 + dice_below(&dice, 1 << yield_bits));
    return 0;
}

int __wrap_epoll_wait(int fd, struct epoll_event *events, int room, int timeout_ms)
{
    struct process *rank = &ranks[running];

    if (timeout_ms != 0) {
        rank->asleep = true;
        world_compute(timeout_ms < 0 ? NEVER : (int64_t)timeout_ms * MS);
        rank->asleep = false;
    }
    int count = rank->mail_ns <= virtual_ns ? __real_epoll_wait(fd, events, room, 0) : 0;

    if (count == 0 && rank->mail_ns <= virtual_ns)
        rank->mail_ns = NEVER;
    return count;
}

static bool agent_tell(int rank, struct message *message)
{
    if (!ranks[rank].fiber || ranks[rank].killed)
        return true;
    if (message_send(agent.sockets[rank].fd, message, NULL, 0) < 0)
        abort();
    ranks[rank].mail_ns =
        earlier(ranks[rank].mail_ns, virtual_ns + dice_magnitude(&dice, MAIL_DELAY_BITS));
    return true;
}

/* Reads the member's status page, as the real agent does. */
static void straggler_tell(uint32_t member, void *argument)
{
    const struct message *query = argument;
    const struct activity_mark *mark =
        activity_mark_of(&world.contexts[member]->state->activity, query->comm);
    struct message absent = { .kind = MESSAGE_STRAGGLER,
                              .code = query->code,
                              .rank = member,
                              .comm = query->comm,
                              .text = "never arrived" };

    if (!mark || count_is_behind(mark->started, (uint32_t)query->code))
        agent_tell((int)query->rank, &absent);
}

static void rank_serve(int rank)
{
    struct descriptors descriptors;
    struct message message;

    while (message_receive(agent.sockets[rank].fd, &message, &descriptors, 0) > 0) {
        if (message.kind == MESSAGE_STRAGGLERS) {
            message.rank = rank;
            rank_list_each(message.text, world.size, straggler_tell, &message);
        } else {
            agents_take_message(rank, &message, descriptors.count ? descriptors.fds[0] : -1);
        }
        descriptors_close(&descriptors);
    }
}

static void agent_serve(void)
{
    agent.served_ns = virtual_ns;
    agent.unserved = false;
    if (poll(agent.sockets, world.size, 0) == 0)
        return;
    for (int rank = 0; rank < world.size; rank++)
        if (agent.sockets[rank].revents)
            rank_serve(rank);
}

/* A rank's end closes its links and rings the doorbells. */
static void sleepers_wake(void)
{
    for (int rank = 0; rank < world.size; rank++)
        if (ranks[rank].asleep)
            ranks[rank].wake_ns = virtual_ns;
}

/* A victim loses its agent, so all its calls fail, and nobody hears of that. */
static void kills_note(void)
{
    for (int rank = 0; rank < world.size; rank++) {
        if (network_has_lost(world.network, rank) && !ranks[rank].killed)
            agents_kill((int)table_ranks(world.table)[rank].node, false);
        if (ranks[rank].killed || !network_has_killed(world.network, rank))
            continue;
        ranks[rank].killed = true;
        ranks[rank].mail_ns = virtual_ns;
        close(agent.sockets[rank].fd);
        agent.sockets[rank].fd = -1;
        agents_end_program(rank, false, W_EXITCODE(0, SIGKILL));
        sleepers_wake();
    }
}

/* The rank that is due first, or -1. Ties go to the one after the rank that ran last. */
static int rank_choose(int last, int64_t *first_ns)
{
    int first = -1;

    *first_ns = NEVER;
    for (int i = last + 1; i <= last + world.size; i++) {
        int rank = i < world.size ? i : i - world.size;
        int64_t due_ns = ranks[rank].wake_ns;

        if (ranks[rank].asleep)
            due_ns =
                earlier(earlier(due_ns, ranks[rank].mail_ns), network_due_ns(world.network, rank));
        if (due_ns < *first_ns) {
            *first_ns = due_ns;
            first = rank;
        }
    }
    return first;
}

static void hang_report(void)
{
    for (int rank = 0; rank < world.size; rank++) {
        const struct gcoll_request *request;

        LIST_FOREACH (request, &world.contexts[rank]->running, others)
            fprintf(stderr, "rank %d hangs in %s number %u on '%s'\n", rank,
                    collective_name(request->call.collective), request->number,
                    request->comm->name);
    }
    abort();
}

static void rank_main(void *context)
{
    rank_program(context);
}

/* False if the rank has returned. */
static bool rank_resume(int rank)
{
    running = rank;
    bool goes_on = fiber_resume(ranks[rank].fiber);

    running = -1;
    if (!ranks[rank].killed && network_has_killed(world.network, rank))
        kills_note();
    if (goes_on)
        return true;
    fiber_destroy(ranks[rank].fiber);
    ranks[rank].fiber = NULL;
    ranks[rank].wake_ns = NEVER;
    if (!ranks[rank].killed)
        rank_serve(rank);
    agents_end_program(rank, ranks[rank].wrapper_lives, W_EXITCODE(ranks[rank].exit_code, 0));
    network_end(world.network, rank);
    sleepers_wake();
    return false;
}

/* Runs whatever is due before a rank is. False if there is nothing. */
static bool others_run(int64_t rank_ns)
{
    struct later_call *first = NULL;

    for (struct later_call *call = calls; call < calls + call_count; call++)
        if (call->due_ns < rank_ns && (!first || call->due_ns < first->due_ns))
            first = call;
    int64_t due_ns = earlier(earlier(rank_ns, agents_due_ns()), first ? first->due_ns : NEVER);

    if (due_ns - agent.served_ns > AGENT_PERIOD_NS && agent.unserved) {
        agent_serve();
        return true;
    }
    if (due_ns > (int64_t)HANG_MS * MS)
        hang_report();
    agents_run_until(due_ns);
    if (first && first->due_ns == due_ns) {
        first->due_ns = NEVER;
        first->function(first->argument);
        kills_note();
    }
    return due_ns < rank_ns;
}

void world_run(void (*program)(struct context *context))
{
    int64_t due_ns;

    rank_program = program;
    for (int rank = 0; rank < world.size; rank++)
        ranks[rank] = (struct process){ .fiber = fiber_create(rank_main, world.contexts[rank]),
                                        .wake_ns = virtual_ns + dice_magnitude(&dice, 22),
                                        .mail_ns = NEVER };
    for (int left = world.size, last = 0; left > 0;) {
        int rank = rank_choose(last, &due_ns);

        if (others_run(due_ns))
            continue;
        agent.unserved = true;
        left -= !rank_resume(last = rank);
    }
    network_settle(world.network);
}

/* The fixture deals the ranks to the nodes in turn. */
static void ranks_place_in_blocks(struct step_table *table, uint32_t per_node)
{
    for (uint32_t rank = 0; rank < table->rank_count; rank++) {
        table_ranks(table)[rank].node = rank / per_node;
        table_ranks(table)[rank].local = rank % per_node;
        table_order(table)[rank] = rank;
    }
}

/* A bare name forces the algorithm on every collective that has it. */
static void algorithms_force(struct step_table *table)
{
    const char *names[3];
    int count = 1;

    while (algorithms[count])
        count++;
    for (int i = 0; i < 3; i++)
        names[i] = algorithms[dice_below(&dice, count)]->name;
    snprintf(table->algorithm, sizeof(table->algorithm), "%s,%s,%s", names[0], names[1], names[2]);
}

/* With a small window, even short messages run out of credit and go by rendezvous. */
static void windows_shrink(size_t window, bool reserves)
{
    for (int from = 0; from < world.size; from++) {
        for (int to = 0; to < world.size; to++) {
            struct peer *peer = peer_get(world.contexts[from], to);

            assert(peer);
            peer->credit = peer->window = window;
            peer->reserved = reserves ? window / 2 : 0;
        }
    }
}

struct world *world_create(int nodes, int per_node, uint64_t seed)
{
    dice = seed;
    agent.served_ns = virtual_ns = (int64_t)START_MS * MS;
    call_count = 0;
    yield_bits = 18 + dice_below(&dice, 4);
    world = (struct world){ .table = table_make(nodes, per_node), .size = nodes * per_node };
    assert(world.size <= WORLD_MAX_RANKS);
    bool oversubscribed = dice_one_in(&dice, 4);

    for (int node = 0; node < nodes; node++) {
        struct table_node *entry = &table_nodes(world.table)[node];

        snprintf(entry->name, sizeof(entry->name), "n%d", node);
        entry->cpus = oversubscribed ? 1 : entry->cpus;
    }
    if (dice_one_in(&dice, 3))
        world.table->link_budget = 1 + dice_below(&dice, 64);
    world.table->fabric_offset = 0;
    if (dice_one_in(&dice, 2))
        ranks_place_in_blocks(world.table, per_node);
    if (dice_one_in(&dice, 2))
        algorithms_force(world.table);
    for (int rank = 0; rank < world.size; rank++) {
        agent.sockets[rank].events = POLLIN;
        world.contexts[rank] = context_open(world.table, rank, &agent.sockets[rank].fd);
        assert(world.contexts[rank]);
    }
    memset(ranks, 0, sizeof(ranks));
    agents_create(world.table, id_derive(dice, 2), agent_tell);
    world.network = network_create(world.contexts, world.size, id_derive(dice, 1));
    if (!dice_one_in(&dice, 3))
        windows_shrink((size_t)512 << dice_below(&dice, 9), seed % 2);
    return &world;
}

void world_destroy(void)
{
    for (int rank = 0; rank < world.size; rank++) {
        context_close(world.contexts[rank]);
        if (agent.sockets[rank].fd >= 0)
            close(agent.sockets[rank].fd);
    }
    agents_destroy();
    network_destroy(world.network);
    free(world.table);
}
