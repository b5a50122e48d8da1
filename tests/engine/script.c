/* Draws the program's calls, brings the trouble about, and judges how each call ends. */
#include "tests/engine/script.h"

#include <stdio.h>
#include <string.h>

#include "core/fault/failure.h"
#include "core/progress.h"
#include "tests/engine/dice.h"
#include "tests/engine/model.h"

enum {
    ROUNDS = 8,
    MAX_CALLS = 4, /* in a round; an exchange is two operations */
    MAX_OPERATIONS = 2 * MAX_CALLS,
    MAX_RUNS = 3,
    /* A rank's buffer has up to 2^bits elements. Calls of several segments need the large ones,
     * which are slow to check. */
    SMALL_BITS = 13,
    MANY_RANKS_BITS = 16,
    LARGE_BITS = 19,
    LARGE_ODDS = 4,
    /* The least that the engine registers: for one use, and for a request that is repeated. */
    SINGLE_USE_COUNT = 1 << 19,
    REPEATED_COUNT = 1 << 14,
};

enum {
    COMM_WORLD,
    COMM_NODE,
    COMM_CROSS,
    COMM_MIXED, /* ranks from anywhere, in any order */
    COMM_COUNT
};

static struct {
    struct world *world;
    enum trouble trouble;
    uint64_t seed;
    int victim, round, slot; /* the last is the communicator of an abort or a mismatch */
    int bits;
    struct tally *tally;
} script;

/* One rank's state. */
struct player {
    int rank;
    uint64_t shared_dice, own_dice;
    gcoll_comm *comms[COMM_COUNT];
    struct operation failed[ROUNDS * MAX_OPERATIONS + COMM_COUNT];
    int failed_count;
    bool has_failed;
};

static bool comm_has(const gcoll_comm *comm, int world_rank)
{
    for (int rank = 0; rank < gcoll_size(comm); rank++)
        if (gcoll_world_rank(comm, rank) == world_rank)
            return true;
    return false;
}

static bool comm_has_node(const gcoll_comm *comm, const struct table_node *node)
{
    for (int rank = 0; rank < gcoll_size(comm); rank++)
        if (table_node_of(script.world->table, gcoll_world_rank(comm, rank)) == node)
            return true;
    return false;
}

static bool error_names(int rank, const char *sequel)
{
    char words[200];

    snprintf(words, sizeof(words), "%s %s", own_name(script.world->contexts[rank]), sequel);
    return strstr(gcoll_last_error(), words);
}

static bool trouble_concerns(const struct player *player, const gcoll_comm *comm)
{
    if (script.trouble == TROUBLE_NODE_LOST)
        return comm_has_node(comm, table_node_of(script.world->table, script.victim));
    if (script.trouble == TROUBLE_NONE || !comm_has(comm, script.victim))
        return false;
    if (script.trouble == TROUBLE_LOSS)
        return comm_has(comm, network_broken_peer(script.world->network));
    return script.trouble < TROUBLE_ABORT || comm == player->comms[script.slot];
}

static bool error_fits_trouble(int code)
{
    int victim = script.victim;
    char lost[NODE_NAME_BYTES + 32];

    switch (script.trouble) {
    case TROUBLE_KILL:
        return code == GCOLL_ERR_PEER && error_names(victim, "was killed");
    case TROUBLE_NODE_LOST:
        snprintf(lost, sizeof(lost), "%s, the node of rank",
                 table_node_of(script.world->table, victim)->name);
        return code == GCOLL_ERR_PEER && strstr(gcoll_last_error(), lost);
    case TROUBLE_LOSS:
        return code == GCOLL_ERR_PEER &&
               (error_names(victim, "cannot be reached") ||
                error_names(network_broken_peer(script.world->network), "cannot be reached"));
    case TROUBLE_EXIT:
        return code == GCOLL_ERR_PEER && error_names(victim, "has exited");
    case TROUBLE_ABORT:
        return code == GCOLL_ERR_ABORTED && error_names(victim, "called gcoll_comm_abort");
    default:
        return code == GCOLL_ERR_MISMATCH && error_names(victim, "");
    }
}

/* True for GCOLL_OK. */
static bool result_judge(struct player *player, const struct operation *operation, int result)
{
    if (result == GCOLL_OK || network_has_killed(script.world->network, player->rank))
        return result == GCOLL_OK;
    if (!trouble_concerns(player, operation->comm) || !error_fits_trouble(result)) {
        fprintf(stderr, "The victim is rank %d, which does not explain error %d: %s\n",
                script.victim, result, gcoll_last_error());
        abort();
    }
    script.tally->errors += player->rank != script.victim;
    player->has_failed = true;
    return false;
}

/* True if the run went well. */
static bool run_judge(struct player *player, const struct operation *operation, int run, int result)
{
    const struct network *network = script.world->network;

    assert(!network_uses(network, player->rank, operation->in, operation->in_count * 4));
    assert(!network_uses(network, player->rank, operation->out, operation->out_count * 4));
    if (!result_judge(player, operation, result))
        return false;
    operation_check(operation, run);
    script.tally->results[operation->collective]++;
    script.tally->results_after_error += player->has_failed;
    return true;
}

/* A failed call's buffers are kept to the end, to see that nothing touches them. */
static void operation_retire(struct player *player, struct operation *operation, bool went_well)
{
    const struct network *network = script.world->network;
    int result = gcoll_request_free(operation->request);

    assert(result == GCOLL_OK);
    assert(!network_has_registered(network, player->rank, operation->in, operation->in_count * 4));
    assert(
        !network_has_registered(network, player->rank, operation->out, operation->out_count * 4));
    if (went_well) {
        operation_free(operation);
    } else {
        operation_seal(operation);
        player->failed[player->failed_count++] = *operation;
    }
}

static bool blocking_run(struct player *player, struct operation *operation)
{
    operation_fill(operation, 0);
    bool went_well = run_judge(player, operation, 0, operation_call(operation, false));

    operation_retire(player, operation, went_well);
    return went_well;
}

static int request_poll(gcoll_request *request)
{
    int done = 0, result;

    for (int64_t pause_ns = MS / 8; (result = gcoll_test(request, &done)) == GCOLL_OK && !done;) {
        world_compute(pause_ns);
        pause_ns += pause_ns < 20 * MS ? pause_ns / 2 : 0;
    }
    return result;
}

static void abort_strike(struct player *player)
{
    int result = gcoll_comm_abort(player->comms[script.slot]);

    assert(result == GCOLL_OK);
}

/* Ends the started requests, each by a wait or by tests. `well` says which are still in play. */
static void requests_complete(struct player *player, struct operation *operations, bool *well,
                              int count, int run)
{
    gcoll_request *requests[MAX_OPERATIONS];
    int order[MAX_OPERATIONS], started = 0;

    for (int i = 0; i < count; i++)
        if (well[i])
            requests[started++] = operations[i].request;
    bool together = dice_one_in(&player->own_dice, 3);

    if (together)
        gcoll_wait_all(requests, started);
    dice_shuffle(&player->own_dice, order, count);
    for (int i = 0; i < count; i++) {
        struct operation *operation = &operations[order[i]];
        int result;

        if (!well[order[i]])
            continue;
        /* gcoll_wait_all() tells only one failure, and a start repeats each. */
        if (!operation->request->active)
            result = operation->request->result ? gcoll_start(operation->request) : GCOLL_OK;
        else if (dice_one_in(&player->own_dice, 3))
            result = request_poll(operation->request);
        else
            result = gcoll_wait(operation->request);
        well[order[i]] = run_judge(player, operation, run, result);
    }
}

static void prepared_run(struct player *player, struct operation *operations, int count, int runs,
                         bool aborts)
{
    bool well[MAX_OPERATIONS];
    int order[MAX_OPERATIONS];

    for (int i = 0; i < count; i++)
        well[i] = result_judge(player, &operations[i], operation_call(&operations[i], true));
    for (int run = 0; run < runs; run++) {
        dice_shuffle(&player->own_dice, order, count);
        for (int i = 0; i < count; i++) {
            struct operation *operation = &operations[order[i]];

            if (!well[order[i]])
                continue;
            operation_fill(operation, run);
            well[order[i]] = result_judge(player, operation, gcoll_start(operation->request));
        }
        /* In the last run, so that the large buffers of a repeated request are registered. */
        if (aborts && run == runs - 1) {
            for (int tests = dice_magnitude(&player->own_dice, 5); tests > 0; tests--) {
                struct context *context = script.world->contexts[player->rank];

                world_compute(MS / 4);
                context_lock(context);
                progress_test(context, NULL);
                context_unlock(context);
            }
            abort_strike(player);
        }
        requests_complete(player, operations, well, count, run);
    }
    for (int i = 0; i < count; i++)
        operation_retire(player, &operations[i], well[i]);
}

/* Every rank throws the shared dice equally often, whatever the size of its communicator. */
static struct operation operation_draw(struct player *player, int slot, int kinds)
{
    uint64_t *dice = &player->shared_dice;
    struct operation operation = { .comm = player->comms[slot] };

    operation.collective = dice_below(dice, kinds);
    operation.count = dice_magnitude(dice, script.bits);
    operation.root = dice_below(dice, gcoll_size(operation.comm));
    operation.averages = dice_one_in(dice, 3);
    operation.in_place = dice_one_in(dice, 3);
    operation.salt = id_derive(*dice, 1);
    if (operation.collective >= COLLECTIVE_REDUCE_SCATTER && operation.collective < COLLECTIVE_SEND)
        operation.count =
            (operation.count + gcoll_size(operation.comm) - 1) / gcoll_size(operation.comm);
    return operation;
}

/* Turns a send into an exchange round a ring, with `root` as the distance. */
static void exchange_make(struct operation *send, struct operation *receive, int tag)
{
    int own = gcoll_rank(send->comm), size = gcoll_size(send->comm), distance = send->root;

    send->tag = tag;
    *receive = *send;
    receive->collective = COLLECTIVE_RECV;
    receive->root = (own + size - distance) % size;
    send->root = (own + distance) % size;
}

/* Changes the call so that no other rank's agrees. */
static void operation_garble(struct operation *operation, uint64_t *dice)
{
    enum collective kind = operation->collective;

    if (collective_is_rooted(kind) && dice_one_in(dice, 2))
        operation->root = (operation->root + 1) % gcoll_size(operation->comm);
    else if (kind != COLLECTIVE_BARRIER && kind < COLLECTIVE_ALLGATHERV && dice_one_in(dice, 2))
        operation->count = dice_one_in(dice, 2) ? operation->count + 1 : 4 * operation->count + 9;
    else if (collective_reduces(kind) && dice_one_in(dice, 2))
        operation->averages = !operation->averages;
    else
        operation->collective =
            (kind + 1 + dice_below(dice, COLLECTIVE_SEND - 1)) % COLLECTIVE_SEND;
}

/* Makes the call one whose buffers are registered, which chance alone would seldom do. */
static void operation_enlarge(struct operation *operation, bool blocks)
{
    if (!blocks) {
        operation->collective = COLLECTIVE_SEND;
        operation->count = REPEATED_COUNT + operation->salt % REPEATED_COUNT;
    } else if (script.bits == LARGE_BITS) {
        operation->collective = COLLECTIVE_BROADCAST;
        operation->count = SINGLE_USE_COUNT;
    }
}

static void round_play(struct player *player, int round)
{
    struct operation operations[MAX_OPERATIONS];
    uint64_t *dice = &player->shared_dice;
    bool blocks = dice_one_in(dice, 2), troubled = round == script.round;
    bool strikes = troubled && player->rank == script.victim;
    int calls = 1 + dice_below(dice, blocks ? 1 : MAX_CALLS), count = 0;
    int runs = 1 + dice_below(dice, MAX_RUNS);

    for (int call = 0; call < calls; call++) {
        bool aimed = troubled && call == 0 && script.trouble >= TROUBLE_ABORT;
        bool garbled = aimed && script.trouble == TROUBLE_MISMATCH;
        int slot = dice_below(dice, COMM_COUNT);
        struct operation *operation = &operations[count++];

        *operation = operation_draw(player, aimed ? script.slot : slot,
                                    garbled ? COLLECTIVE_SEND : COLLECTIVE_RECV);
        if (troubled && call == 0 && !garbled && dice_one_in(dice, 2))
            operation_enlarge(operation, blocks);
        if (garbled && strikes)
            operation_garble(operation, &player->own_dice);
        if (operation->collective == COLLECTIVE_SEND)
            exchange_make(operation, &operations[count++], call);
    }
    for (int i = 0; i < count; i++)
        operation_allocate(&operations[i]);
    bool aborts = strikes && script.trouble == TROUBLE_ABORT;

    if (blocks && count == 1) {
        if (aborts)
            abort_strike(player);
        blocking_run(player, operations);
    } else {
        prepared_run(player, operations, count, runs, aborts);
    }
}

/* Without trouble by a split, which communicates, and otherwise from a list. */
static gcoll_comm *mixed_comm_make(struct player *player)
{
    int order[WORLD_MAX_RANKS] = { 0 }, size = script.world->size, place = 0, result;
    gcoll_comm *comm = NULL;

    dice_shuffle(&player->shared_dice, order, size);
    int cut = dice_below(&player->shared_dice, size);

    while (order[place] != player->rank)
        place++;
    int first = place < cut ? 0 : cut, count = place < cut ? cut : size - cut;

    if (script.trouble == TROUBLE_NONE)
        result = gcoll_comm_split(player->comms[COMM_WORLD], first, place, &comm);
    else
        result = gcoll_comm_create(player->comms[COMM_WORLD], order + first, count, &comm);
    assert(result == GCOLL_OK && gcoll_size(comm) == count);
    for (int rank = 0; rank < count; rank++)
        assert(gcoll_world_rank(comm, rank) == order[first + rank]);
    return comm;
}

/* False if the rank exits instead. */
static bool rounds_play(struct player *player)
{
    static const enum death deaths[] = {
        [TROUBLE_KILL] = DEATH_OF_RANK, [TROUBLE_NODE_LOST] = DEATH_OF_NODE
    };
    struct network *network = script.world->network;

    for (int round = 0; round < ROUNDS; round++) {
        bool strikes = round == script.round && player->rank == script.victim;

        if (strikes && script.trouble == TROUBLE_EXIT)
            return false;
        if (strikes && script.trouble >= TROUBLE_KILL && script.trouble <= TROUBLE_NODE_LOST)
            network_kill_after(network, player->rank, dice_magnitude(&player->own_dice, 6),
                               deaths[script.trouble]);
        if (strikes && script.trouble == TROUBLE_LOSS)
            network_break_after(network, player->rank, dice_magnitude(&player->own_dice, 5));
        if (dice_one_in(&player->own_dice, 4))
            world_compute(dice_magnitude(&player->own_dice, 24));
        round_play(player, round);
    }
    return true;
}

/* No barrier can end without the victim, so it must fail where the victim has left or disagrees. */
static void barriers_play(struct player *player)
{
    for (int slot = 0; slot < COMM_COUNT; slot++) {
        struct operation barrier = { .comm = player->comms[slot],
                                     .collective = COLLECTIVE_BARRIER };
        bool doomed = script.trouble >= TROUBLE_EXIT && gcoll_size(barrier.comm) > 1 &&
                      trouble_concerns(player, barrier.comm);

        operation_allocate(&barrier);
        bool went_well = blocking_run(player, &barrier);

        assert(!(doomed && went_well));
    }
}

static void player_run(struct context *context)
{
    struct player player = {
        .rank = context->rank,
        .shared_dice = script.seed,
        .own_dice = id_derive(script.seed, 1 + context->rank),
        .comms = { context_comm(context, "world"), context_comm(context, "node"),
                   context_comm(context, "cross") },
    };

    player.comms[COMM_MIXED] = mixed_comm_make(&player);
    if (rounds_play(&player))
        barriers_play(&player);
    for (int i = 0; i < player.failed_count; i++) {
        operation_check_seal(&player.failed[i]);
        operation_free(&player.failed[i]);
    }
    int result = gcoll_comm_free(player.comms[COMM_MIXED]);

    assert(result == GCOLL_OK);
}

/* Every message has been received, or else dropped with its communicator. */
static void leftovers_check(struct context *context)
{
    const struct transfer *unexpected;

    for (const struct peer *peer = context->p2p.peer_list; peer; peer = peer->next) {
        TAILQ_FOREACH (unexpected, &peer->unexpected.all, queued) {
            assert(script.trouble != TROUBLE_NONE);
            assert(!failure_is_known(context, unexpected->message.frame.envelope.comm));
        }
    }
}

void script_run(struct world *world, enum trouble trouble, uint64_t seed, struct tally *tally)
{
    script.world = world;
    script.trouble = trouble;
    script.tally = tally;
    script.victim = dice_below(&seed, world->size);
    script.round = dice_below(&seed, ROUNDS);
    script.slot = dice_below(&seed, COMM_COUNT);
    script.bits = world->size == WORLD_MAX_RANKS   ? MANY_RANKS_BITS
                  : dice_one_in(&seed, LARGE_ODDS) ? LARGE_BITS
                                                   : SMALL_BITS;
    script.seed = seed;
    world_run(player_run);
    for (int rank = 0; rank < world->size; rank++)
        leftovers_check(world->contexts[rank]);
}
