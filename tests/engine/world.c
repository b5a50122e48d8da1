/* Schedules the ranks, keeps the virtual clock, and plays the agent. The linker sends the engine's
 * calls of clock_gettime(), sched_yield() and epoll_wait() here: see engine.am. */
#include "tests/engine/world.h"

#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "core/fault/failure.h"
#include "tests/engine/dice.h"
#include "tests/engine/fiber.h"
#include "tests/unit/table_fixture.h"
#include "util/ranges.h"

enum {
    START_MS = 1000,
    HANG_MS = 100000,
    AGENT_PERIOD_NS = 10 * MS,
    MAIL_DELAY_BITS = 26, /* up to 67 ms, well within the engine's grace periods */
    MAX_FAILED_COMMS = 256
};

struct rank {
    struct fiber *fiber; /* NULL once it has returned */
    int64_t wake_ns;
    int64_t mail_ns; /* from when it sees what the agent has sent */
    bool asleep;     /* in epoll, so that the network and the agent wake it */
    bool killed;
};

static struct world world;
static struct rank ranks[WORLD_MAX_RANKS];
static void (*rank_program)(struct context *context);
static int running = -1, yield_bits;
static int64_t now_ns;
static uint64_t dice;

static struct {
    struct pollfd sockets[WORLD_MAX_RANKS];
    int64_t served_ns;
    uint64_t failed_comms[MAX_FAILED_COMMS];
    int failed_count;
} agent;

static int64_t earlier(int64_t a_ns, int64_t b_ns)
{
    return a_ns < b_ns ? a_ns : b_ns;
}

void world_compute(int64_t ns)
{
    ranks[running].wake_ns = ns == NEVER ? NEVER : now_ns + ns;
    fiber_pause();
}

int world_running_rank(void)
{
    return running;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_sched_yield(void);
int __wrap_epoll_wait(int fd, struct epoll_event *events, int room, int timeout_ms);
int __real_epoll_wait(int fd, struct epoll_event *events, int room, int timeout_ms);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    (void)clock;
    *time = (struct timespec){ .tv_sec = now_ns / 1000 / MS, .tv_nsec = now_ns % (1000L * MS) };
    return 0;
}

int __wrap_sched_yield(void)
{
    world_compute(1 + dice_below(&dice, 1 << yield_bits));
    return 0;
}

int __wrap_epoll_wait(int fd, struct epoll_event *events, int room, int timeout_ms)
{
    struct rank *rank = &ranks[running];

    if (timeout_ms != 0) {
        rank->asleep = true;
        world_compute(timeout_ms < 0 ? NEVER : (int64_t)timeout_ms * MS);
        rank->asleep = false;
    }
    int count = rank->mail_ns <= now_ns ? __real_epoll_wait(fd, events, room, 0) : 0;

    if (count == 0 && rank->mail_ns <= now_ns)
        rank->mail_ns = NEVER;
    return count;
}

static void agent_tell(int rank, struct message *message)
{
    if (!ranks[rank].fiber || ranks[rank].killed)
        return;
    if (message_send(agent.sockets[rank].fd, message, NULL, 0) < 0)
        abort();
    ranks[rank].mail_ns =
        earlier(ranks[rank].mail_ns, now_ns + dice_magnitude(&dice, MAIL_DELAY_BITS));
}

static void agent_flood(struct message *message)
{
    for (int rank = 0; rank < world.size; rank++)
        agent_tell(rank, message);
}

/* Only a communicator's first failure is passed on. */
static void failure_pass_on(struct message *report)
{
    for (int i = 0; i < agent.failed_count; i++)
        if (agent.failed_comms[i] == report->comm)
            return;
    assert(agent.failed_count < MAX_FAILED_COMMS);
    agent.failed_comms[agent.failed_count++] = report->comm;
    agent_flood(report);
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

static void agent_serve(void)
{
    struct message message;

    agent.served_ns = now_ns;
    if (poll(agent.sockets, world.size, 0) == 0)
        return;
    for (int rank = 0; rank < world.size; rank++) {
        while (agent.sockets[rank].revents &&
               message_receive(agent.sockets[rank].fd, &message, NULL, 0) > 0) {
            message.rank = rank;
            assert(message.kind == MESSAGE_COMM_FAILED || message.kind == MESSAGE_STRAGGLERS);
            if (message.kind == MESSAGE_COMM_FAILED)
                failure_pass_on(&message);
            else
                rank_list_each(message.text, world.size, straggler_tell, &message);
        }
    }
}

/* A rank's end closes its links and rings the doorbells. */
static void sleepers_wake(void)
{
    for (int rank = 0; rank < world.size; rank++)
        if (ranks[rank].asleep)
            ranks[rank].wake_ns = now_ns;
}

/* A victim loses its agent, so all its calls fail, and nobody hears of that. */
static void agent_note_kill(int victim)
{
    struct message news = { .kind = MESSAGE_RANK_KILLED, .code = GCOLL_ERR_PEER, .rank = victim };

    for (int rank = 0; rank < world.size; rank++) {
        if (network_has_killed(world.network, rank)) {
            ranks[rank].killed = true;
            ranks[rank].mail_ns = now_ns;
            close(agent.sockets[rank].fd);
            agent.sockets[rank].fd = -1;
        }
    }
    if (network_death(world.network) == DEATH_OF_NODE) {
        news.kind = MESSAGE_NODE_LOST;
        snprintf(news.text, sizeof(news.text), "%s is lost",
                 table_node_of(world.table, victim)->name);
    } else {
        snprintf(news.text, sizeof(news.text), "%s was killed", own_name(world.contexts[victim]));
    }
    agent_flood(&news);
    sleepers_wake();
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
        agent_note_kill(rank);
    if (goes_on)
        return true;
    fiber_destroy(ranks[rank].fiber);
    ranks[rank].fiber = NULL;
    ranks[rank].wake_ns = NEVER;
    network_end(world.network, rank);
    sleepers_wake();
    return false;
}

void world_run(void (*program)(struct context *context))
{
    int64_t due_ns;

    rank_program = program;
    for (int rank = 0; rank < world.size; rank++)
        ranks[rank] = (struct rank){ .fiber = fiber_create(rank_main, world.contexts[rank]),
                                     .wake_ns = now_ns + dice_magnitude(&dice, 22),
                                     .mail_ns = NEVER };
    for (int left = world.size, last = 0; left > 0;) {
        int rank = rank_choose(last, &due_ns);

        if (due_ns - agent.served_ns > AGENT_PERIOD_NS) {
            agent_serve();
            rank = rank_choose(last, &due_ns);
        }
        if (due_ns > (int64_t)HANG_MS * MS)
            hang_report();
        now_ns = due_ns > now_ns ? due_ns : now_ns;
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
static void windows_shrink(size_t window)
{
    for (int from = 0; from < world.size; from++) {
        for (int to = 0; to < world.size; to++) {
            struct peer *peer = peer_get(world.contexts[from], to);

            assert(peer);
            peer->credit = peer->window = window;
        }
    }
}

struct world *world_create(int nodes, int per_node, uint64_t seed)
{
    dice = seed;
    agent.served_ns = now_ns = (int64_t)START_MS * MS;
    agent.failed_count = 0;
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
    if (dice_one_in(&dice, 2))
        ranks_place_in_blocks(world.table, per_node);
    if (dice_one_in(&dice, 2))
        algorithms_force(world.table);
    for (int rank = 0; rank < world.size; rank++) {
        agent.sockets[rank].events = POLLIN;
        world.contexts[rank] = context_open(world.table, rank, &agent.sockets[rank].fd);
        assert(world.contexts[rank]);
    }
    world.network = network_create(world.contexts, world.size, id_derive(dice, 1));
    if (!dice_one_in(&dice, 3))
        windows_shrink((size_t)512 << dice_below(&dice, 9));
    return &world;
}

void world_destroy(void)
{
    for (int rank = 0; rank < world.size; rank++) {
        context_close(world.contexts[rank]);
        if (agent.sockets[rank].fd >= 0)
            close(agent.sockets[rank].fd);
    }
    network_destroy(world.network);
    free(world.table);
}
