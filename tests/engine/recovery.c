/* Draws a schedule of faults, brings them about, and judges the calls and the shrinks. */
#include "tests/engine/recovery.h"

#include <stdio.h>
#include <string.h>

#include "core/comm.h"
#include "tests/engine/dice.h"
#include "tests/engine/model.h"
#include "util/clock.h"

enum {
    MAX_STRIKES = 5,
    STRUCK_GENERATIONS = 3,
    /* A late fault fails one more, and a transport's late report of it another. */
    GENERATIONS = STRUCK_GENERATIONS + 3,
    ROUNDS = 3,
    AT_CALL = ROUNDS, /* of the shrink */
    AT_RETURN,
    MAX_STALL_MS = 2500,
    /* The engine's grace periods, and the in-process transport's own stalls. */
    CALL_BOUND_MS = 3000,
    /* To notice a silent edge and to dial in vain. */
    DETECTION_MS = 4000,
    /* A node that is cut off must try all others. */
    SEARCH_MS_PER_NODE = 150,
};

struct planned {
    enum strike kind;
    int rank, generation, moment; /* it is set off when that rank gets there */
    int64_t delay_ns, ms;
};

struct outcome {
    uint64_t id, members;
};

static struct {
    struct world *world;
    uint64_t seed;
    struct planned strikes[MAX_STRIKES];
    int strike_count;
    bool calm, harmed;
    int cut_off;      /* a node, or -1 */
    uint64_t touched; /* ranks that may be left out */
    uint64_t exiting, wrapped;
    int in_shrink;
    int64_t settled_ms; /* by when every fault so far must have been noticed */
    uint64_t callers[GENERATIONS];
    struct outcome outcomes[GENERATIONS][2]; /* the second on the node that is cut off */
    struct recovery_tally *tally;
} run;

static int node_of(int rank)
{
    return (int)table_ranks(run.world->table)[rank].node;
}

static uint64_t ranks_on(int node)
{
    uint64_t ranks = 0;

    for (int rank = 0; rank < run.world->size; rank++)
        ranks |= node_of(rank) == node ? bit(rank) : 0;
    return ranks;
}

/* Returns for how long it may hold calls up. */
static int64_t strike_apply(const struct planned *strike)
{
    struct network *network = run.world->network;
    int rank = strike->rank, node = node_of(rank);

    switch (strike->kind) {
    case STRIKE_STALL:
        network_stall(network, node, strike->ms * MS);
        agents_break_edges(node, false);
        return strike->ms + DETECTION_MS / 2;
    case STRIKE_RESET:
        agents_break_edges(node, true);
        return 0;
    case STRIKE_OUTAGE:
        network_stall(network, node, strike->ms * MS);
        agents_cut(node, ALL_NODES, strike->ms, strike->ms % 2);
        return strike->ms + DETECTION_MS;
    case STRIKE_PAIR:
        network_break_after(network, rank, (int)strike->ms % 4);
        return 0;
    case STRIKE_KILL:
        run.touched |= bit(rank);
        network_kill_after(network, rank, 0, DEATH_OF_RANK);
        return 0;
    case STRIKE_EXIT:
    case STRIKE_WRAPPED_EXIT:
        run.touched |= bit(rank);
        run.exiting |= bit(rank);
        run.wrapped |= strike->kind == STRIKE_WRAPPED_EXIT ? bit(rank) : 0;
        return 0;
    case STRIKE_PARTITION:
        run.cut_off = node;
        network_stall(network, node, NEVER);
        agents_cut(node, ALL_NODES, NEVER, false);
        break;
    default:
        agents_kill(node, strike->kind == STRIKE_AGENT);
        network_kill_after(network, rank, 0, DEATH_OF_NODE);
    }
    run.touched |= ranks_on(node);
    return PEER_TIMEOUT_MS + DETECTION_MS + SEARCH_MS_PER_NODE * run.world->table->node_count;
}

/* One fault may hide the next, so their times add up. */
static void strike_do(void *argument)
{
    const struct planned *strike = argument;

    if (run.calm)
        return;
    run.settled_ms = (run.settled_ms > clock_ms() ? run.settled_ms : clock_ms());
    run.settled_ms += strike_apply(strike);
    run.harmed |= strike->kind >= STRIKE_PAIR;
    run.tally->strikes[strike->kind]++;
    run.tally->during_shrink += run.in_shrink > 0;
}

/* False if the rank ends here. */
static bool moment_pass(int rank, int generation, int moment)
{
    if (generation == STRUCK_GENERATIONS && !run.calm) {
        run.calm = true;
        network_break_no_more(run.world->network);
    }
    for (struct planned *each = run.strikes; each < run.strikes + run.strike_count; each++) {
        if (each->rank != rank || each->generation != generation || each->moment != moment)
            continue;
        if (each->delay_ns)
            world_call_after(each->delay_ns, strike_do, each);
        else
            strike_do(each);
    }
    if (bits_have(run.exiting, rank))
        world_set_exit(bits_have(run.wrapped, rank), (int)(run.seed + rank) % 2 == 0 ? 0 : 3);
    return !bits_have(run.exiting, rank) && !network_has_killed(run.world->network, rank);
}

static void duration_check(int64_t since_ms)
{
    assert(clock_ms() <= (since_ms > run.settled_ms ? since_ms : run.settled_ms) + CALL_BOUND_MS);
}

static void error_reject(int result)
{
    fprintf(stderr, "Nothing explains error %d: %s\n", result, gcoll_last_error());
    abort();
}

/* A collective, or a chain of messages, in which a rank waits only for the one before it. */
static int calls_make(gcoll_comm *comm, uint64_t dice)
{
    struct operation call = { .comm = comm, .collective = dice_below(&dice, COLLECTIVE_RECV) };
    int own = gcoll_rank(comm), size = gcoll_size(comm), result = GCOLL_OK;
    bool chain = call.collective == COLLECTIVE_SEND;

    call.count = dice_magnitude(&dice, size > 16 ? 5 : 11);
    call.root = dice_below(&dice, size);
    call.salt = dice;
    for (int peer = own - 1; peer <= own + (chain ? 1 : 0) && result == GCOLL_OK; peer += 2) {
        if (chain && (peer < 0 || peer == size))
            continue;
        if (chain) {
            call.collective = peer < own ? COLLECTIVE_RECV : COLLECTIVE_SEND;
            call.root = peer;
        }
        int64_t since_ms = clock_ms();

        operation_allocate(&call);
        operation_fill(&call, 0);
        if ((result = operation_call(&call, false)) == GCOLL_OK)
            operation_check(&call, 0);
        else if (clock_ms() - since_ms > run.tally->slowest_error_ms)
            run.tally->slowest_error_ms = clock_ms() - since_ms;
        duration_check(since_ms);
        operation_free(&call);
    }
    return result;
}

/* False if the rank ends. */
static bool generation_play(gcoll_comm *comm, int rank, int generation)
{
    for (int round = 0; round < ROUNDS; round++) {
        if (!moment_pass(rank, generation, round))
            return false;
        int result = calls_make(comm, id_derive(run.seed, generation * ROUNDS + round));

        run.tally->results += result == GCOLL_OK;
        if (result == GCOLL_OK || network_has_killed(run.world->network, rank))
            continue;
        run.tally->errors++;
        if (generation == GENERATIONS - 1 ||
            !(result == GCOLL_ERR_PEER
                  ? run.harmed
                  : result == GCOLL_ERR_ABORTED && strstr(gcoll_last_error(), "gcoll_comm_shrink")))
            error_reject(result);
        break;
    }
    return generation < GENERATIONS - 1 && moment_pass(rank, generation, AT_CALL);
}

static void survivors_check(const gcoll_comm *survivors, int rank, int generation)
{
    bool apart = node_of(rank) == run.cut_off;
    struct outcome own = { .id = survivors->entry.id }, *first = &run.outcomes[generation][apart];
    uint64_t everybody = UINT64_MAX >> (64 - run.world->size);

    for (int i = 0; i < gcoll_size(survivors); i++) {
        assert(bit(gcoll_world_rank(survivors, i)) > own.members);
        own.members |= bit(gcoll_world_rank(survivors, i));
    }
    if (!first->members)
        *first = own;
    assert(own.members == first->members && own.id == first->id);
    assert(!(own.members & ~run.callers[generation]));
    uint64_t missing = everybody & ~own.members & ~run.touched;

    assert(apart || bits_count(missing) <= (network_broken_peer(run.world->network) >= 0));
}

/* NULL if the rank ends. */
static gcoll_comm *shrink_play(gcoll_comm *comm, int rank, int generation)
{
    const struct network *network = run.world->network;
    int64_t since_ms = clock_ms();
    gcoll_comm *survivors = NULL;

    run.callers[generation] |= bit(rank);
    run.in_shrink++;
    int result = gcoll_comm_shrink(comm, &survivors);

    run.in_shrink--;
    duration_check(since_ms);
    if (result == GCOLL_OK) {
        run.tally->shrinks++;
        survivors_check(survivors, rank, generation);
        assert(gcoll_barrier(comm, NULL) < 0);
    } else if (!network_has_killed(network, rank)) {
        if (!network_is_in_broken_pair(network, rank) || !strstr(gcoll_last_error(), "without"))
            error_reject(result);
    }
    return survivors;
}

static void player_run(struct context *context)
{
    gcoll_comm *comm = context_comm(context, "world");
    int rank = context->rank;

    for (int generation = 0; comm && generation_play(comm, rank, generation); generation++) {
        gcoll_comm *survivors = shrink_play(comm, rank, generation);

        assert(gcoll_comm_free(comm) == GCOLL_OK);
        comm = survivors;
        if (!moment_pass(rank, generation, AT_RETURN))
            break;
    }
    assert(gcoll_comm_free(comm) == GCOLL_OK);
}

void recovery_run(struct world *world, uint64_t seed, struct recovery_tally *tally)
{
    /* Two outages could add up to a long one, and the transport breaks one pair at most. */
    const uint64_t once = bit(STRIKE_OUTAGE) | bit(STRIKE_PAIR) | bit(STRIKE_PARTITION);
    uint64_t drawn = 0;

    memset(&run, 0, sizeof(run));
    run.world = world;
    run.tally = tally;
    run.cut_off = -1;
    for (int i = dice_below(&seed, MAX_STRIKES); i >= 0; i--) {
        struct planned strike = { .kind = dice_below(&seed, STRIKE_KINDS) };

        /* The first ranks lead the agreement, and their nodes are the tree's root. */
        strike.rank = dice_one_in(&seed, 2) ? dice_below(&seed, world->size) : i % 2;
        strike.generation = dice_below(&seed, STRUCK_GENERATIONS);
        strike.moment =
            dice_one_in(&seed, 2) ? dice_below(&seed, ROUNDS) : AT_CALL + dice_below(&seed, 2);
        strike.delay_ns = dice_one_in(&seed, 3) ? 0 : dice_magnitude(&seed, 8) * (int64_t)MS / 2;
        strike.ms =
            dice_below(&seed, strike.kind == STRIKE_STALL ? MAX_STALL_MS
                                                          : PEER_TIMEOUT_MS - MAX_STALL_MS / 10);
        if (!bits_have(drawn & once, strike.kind))
            run.strikes[run.strike_count++] = strike;
        drawn |= bit(strike.kind);
    }
    run.seed = seed;
    world_run(player_run);
}
