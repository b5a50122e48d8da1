/* disagreements FIRST_SEED SEEDS: for each seed, a random set of ranks makes a random collective,
 * in which some of them deviate. All must get GCOLL_ERR_MISMATCH by the next barrier, and a rank
 * that first gets GCOLL_OK must have the right data. In some seeds nobody deviates, and nothing may
 * fail. */
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

enum {
    MAX_RANKS = 16,
    MAX_COUNT = 70000,
    ROOM = MAX_RANKS * (MAX_COUNT + 1) * 8,
    UNTOUCHED = 0xa5,
    /* More than the library remembers the calls of. */
    RUN_AHEAD = 40,
    HANG_SECONDS = 60
};

enum kind {
    BARRIER,
    BROADCAST,
    REDUCE,
    ALLREDUCE,
    REDUCE_SCATTER,
    ALLGATHER,
    ALLTOALL,
    GATHER,
    SCATTER,
    ALLGATHERV,
    ALLTOALLV,
    KINDS
};

enum deviation {
    NONE,
    IN_KIND,
    IN_COUNT,
    IN_TYPE,
    IN_OP,
    IN_ROOT,
    ALL_ROOTS,
    DEVIATIONS
};

struct call {
    enum kind kind;
    gcoll_type type;
    gcoll_op op;
    int root;
    size_t count, sent[MAX_RANKS], expected[MAX_RANKS];
};

static const size_t widths[] = { 1, 1, 4, 4, 8, 8, 2, 2, 4, 8 };
static uint64_t state;
static long seed;
static int rank, size;
static struct call calls[MAX_RANKS];
static unsigned char in[ROOM], out[ROOM];

static size_t draw(size_t bound)
{
    state = state * 6364136223846793005U + 1442695040888963407U;
    return bound > 1 ? (state >> 33) % bound : 0;
}

static size_t count_draw(void)
{
    static const size_t limits[] = { 1, 1, 2, 2, 9, 9, 70, 70, 300, 300, 5000, 5000, MAX_COUNT };

    return draw(limits[draw(sizeof(limits) / sizeof(*limits))]) + draw(2);
}

static bool is_rooted(enum kind kind)
{
    return kind == BROADCAST || kind == REDUCE || kind == GATHER || kind == SCATTER;
}

static bool reduces(enum kind kind)
{
    return kind >= REDUCE && kind <= REDUCE_SCATTER;
}

/* Keeping the largest count and the total, changing one, or emptying one. */
static void counts_change(struct call *call, int self)
{
    size_t *counts = call->kind == ALLTOALLV && draw(2) ? call->sent : call->expected;
    int first = (self + 1 + (int)draw(size - 1)) % size,
        second = (self + 1 + (int)draw(size - 1)) % size;
    size_t held = counts[first], how = draw(3);

    counts[first] = how == 0 ? counts[second] : how == 1 ? count_draw() : 0;
    if (how == 0)
        counts[second] = held;
}

static void call_change(struct call *call, int self, enum deviation deviation)
{
    if (deviation == IN_KIND)
        call->kind = draw(KINDS);
    else if (deviation == IN_COUNT && call->kind >= ALLGATHERV)
        counts_change(call, self);
    else if (deviation == IN_COUNT)
        call->count = draw(3) ? count_draw() : call->count ? 0 : 1;
    else if (deviation == IN_TYPE)
        call->type = draw(GCOLL_FLOAT64 + 1);
    else if (deviation == IN_OP)
        call->op = draw(GCOLL_AVG + 1);
    else if (deviation != NONE)
        call->root = deviation == ALL_ROOTS ? self : (int)draw(size);
}

static void calls_draw(void)
{
    enum deviation deviation = draw(DEVIATIONS);
    struct call call = { .count = count_draw(),
                         .type = draw(GCOLL_FLOAT64 + 1),
                         .op = draw(GCOLL_AVG + 1),
                         .root = draw(2) ? 0 : (int)draw(size) };
    size_t one = draw(size), share = deviation == ALL_ROOTS ? 1 : draw(2) ? 3 : 1000;

    do
        call.kind = draw(KINDS);
    while (deviation == IN_OP ? !reduces(call.kind)
                              : deviation >= IN_ROOT && !is_rooted(call.kind));
    for (int each = 0; each < size; each++)
        calls[each] = call;
    for (int from = 0; from < size; from++) {
        size_t count = 0;

        for (int to = 0; to < size; to++) {
            if (to == 0 || call.kind != ALLGATHERV)
                count = draw(3) ? draw(call.count + 1) : 0;
            calls[from].sent[to] = calls[to].expected[from] = count;
        }
    }
    /* Those that deviate do so alike, or each in its own way. */
    uint64_t common = draw(2) ? state : 0;

    for (int each = 0; each < size; each++) {
        uint64_t later = state + 1;
        bool deviates = draw(share) == 0 || (size_t)each == one;

        state = common ? common : state;
        if (deviates)
            call_change(&calls[each], each, deviation);
        state = later;
        draw(1);
    }
}

/* Whether the receiver's call fits the sender's. */
static bool pair_agrees(int from, int to)
{
    const struct call *a = &calls[from], *b = &calls[to];

    if (a->kind != b->kind || a->kind == BARRIER)
        return a->kind == b->kind;
    if (a->type != b->type || (reduces(a->kind) && a->op != b->op) ||
        (is_rooted(a->kind) && a->root != b->root))
        return false;
    if (a->kind == ALLGATHERV)
        return memcmp(a->expected, b->expected, sizeof(a->expected)) == 0;
    return a->kind == ALLTOALLV ? a->sent[to] == b->expected[from] : a->count == b->count;
}

static bool all_agree_with(int to)
{
    for (int from = 0; from < size; from++)
        if (!pair_agrees(from, to))
            return false;
    return true;
}

static bool has_block_per_peer(enum kind kind)
{
    return kind == REDUCE_SCATTER || kind == ALLTOALL || kind == SCATTER || kind == ALLTOALLV;
}

static size_t sent_count(int from, int to)
{
    const struct call *call = &calls[from];

    return call->kind == ALLTOALLV    ? call->sent[to]
           : call->kind == ALLGATHERV ? call->expected[from]
                                      : call->count;
}

static size_t block_offset(const struct call *call, int block)
{
    return block * (call->kind >= ALLGATHERV ? MAX_COUNT + 1 : call->count);
}

/* Reductions of zeros are zeros. */
static unsigned char byte_of(int from, int to, size_t index)
{
    enum kind kind = calls[from].kind;

    return reduces(kind) ? 0
                         : (unsigned char)(1 + (seed + 31 * from +
                                                (has_block_per_peer(kind) ? 7 * to : 0) + index) %
                                                   100);
}

/* The rank whose data belongs in this block of the output, or -1. */
static int block_source(const struct call *call, int block)
{
    if (call->kind == BARRIER ||
        ((call->kind == REDUCE || call->kind == GATHER) && rank != call->root))
        return -1;
    if (call->kind == BROADCAST || call->kind == SCATTER || reduces(call->kind))
        return block > 0 ? -1 : reduces(call->kind) ? rank : call->root;
    return block;
}

static size_t block_bytes(const struct call *call, int block)
{
    return widths[call->type] * (call->kind >= ALLGATHERV ? call->expected[block] : call->count);
}

static void buffers_fill(const struct call *call)
{
    size_t width = widths[call->type];

    for (int block = 0; block < size; block++)
        memset(out + block_offset(call, block) * width, UNTOUCHED, block_bytes(call, block) + 1);
    for (int to = 0; to < (has_block_per_peer(call->kind) ? size : 1); to++)
        for (size_t i = 0; i < sent_count(rank, to) * width; i++)
            (call->kind == BROADCAST && rank == call->root
                 ? out
                 : in)[block_offset(call, to) * width + i] = byte_of(rank, to, i);
}

/* After GCOLL_OK. */
static void result_check(const struct call *call)
{
    bool fans_out = call->kind == BROADCAST || call->kind == SCATTER;
    bool only_sends = (call->kind == REDUCE || call->kind == GATHER) && rank != call->root;

    /* A root must agree with rank 0, so that two roots cannot both succeed. */
    CHECK(only_sends || (fans_out ? pair_agrees(rank == call->root ? 0 : call->root, rank)
                                  : all_agree_with(rank)));
    for (int block = 0; block < size; block++) {
        const unsigned char *start = out + block_offset(call, block) * widths[call->type];
        int from = block_source(call, block);

        for (size_t i = 0; from >= 0 && i < block_bytes(call, block); i++)
            CHECK(start[i] == byte_of(from, rank, i));
        CHECK(call->kind < ALLGATHERV || start[block_bytes(call, block)] == UNTOUCHED);
    }
}

static int call_make(gcoll_comm *comm, const struct call *c, gcoll_request **request)
{
    size_t offsets[MAX_RANKS];

    for (int block = 0; block < size; block++)
        offsets[block] = block_offset(c, block);
    switch (c->kind) {
    case BROADCAST:
        return gcoll_broadcast(comm, out, c->count, c->type, c->root, request);
    case REDUCE:
        return gcoll_reduce(comm, in, out, c->count, c->type, c->op, c->root, request);
    case ALLREDUCE:
        return gcoll_allreduce(comm, in, out, c->count, c->type, c->op, request);
    case REDUCE_SCATTER:
        return gcoll_reduce_scatter(comm, in, out, c->count, c->type, c->op, request);
    case ALLGATHER:
        return gcoll_allgather(comm, in, out, c->count, c->type, request);
    case ALLTOALL:
        return gcoll_alltoall(comm, in, out, c->count, c->type, request);
    case GATHER:
        return gcoll_gather(comm, in, out, c->count, c->type, c->root, request);
    case SCATTER:
        return gcoll_scatter(comm, in, out, c->count, c->type, c->root, request);
    case ALLGATHERV:
        return gcoll_allgatherv(comm, in, out, c->expected, offsets, c->type, request);
    case ALLTOALLV:
        return gcoll_alltoallv(comm, in, c->sent, offsets, out, c->expected, offsets, c->type,
                               request);
    default:
        return gcoll_barrier(comm, request);
    }
}

enum mode {
    AT_ONCE,
    WAITED_FOR,
    TESTED,
    MODES
};

static int call_run(gcoll_comm *comm, const struct call *call, enum mode mode)
{
    gcoll_request *request = NULL;
    int result = call_make(comm, call, mode == AT_ONCE ? NULL : &request), done = 0;

    if (request && (result = gcoll_start(request)) == GCOLL_OK) {
        while (mode == TESTED && (result = gcoll_test(request, &done)) == GCOLL_OK && !done)
            usleep(200);
        result = mode == TESTED ? result : gcoll_wait(request);
    }
    OK(gcoll_request_free(request));
    return result;
}

/* Counts the outcome in `failures`, by where the error came: in the call itself, or later. */
static void trial_run(gcoll_comm *comm, long failures[2])
{
    size_t sequel = draw(4), common_mode = draw(MODES + 1), late = draw(3 * (size_t)size);
    enum mode mode = common_mode < MODES ? common_mode : (size_t)(seed + rank) % MODES;
    const struct call filler = { REDUCE, .count = 1, .root = (int)draw(size) };
    gcoll_request *idle = NULL;
    bool agreed = true;

    calls_draw();
    for (int each = 0; each < size; each++)
        agreed &= all_agree_with(each);
    int result = draw(2) ? gcoll_barrier(comm, &idle) : GCOLL_OK;

    buffers_fill(&calls[rank]);
    if (late == (size_t)rank)
        usleep(5000);
    if (result == GCOLL_OK && (result = call_run(comm, &calls[rank], mode)) == GCOLL_OK)
        result_check(&calls[rank]);
    failures[result == GCOLL_OK] += !agreed;
    for (int i = 0; sequel == 0 && i < RUN_AHEAD && result == GCOLL_OK; i++)
        result = call_run(comm, &filler, mode);
    if (result == GCOLL_OK)
        result = call_run(comm, &(struct call){ .kind = BARRIER }, mode);
    CHECK(result == (agreed ? GCOLL_OK : GCOLL_ERR_MISMATCH));
    OK(gcoll_request_free(idle));
}

/* NULL if this rank is left out. */
static gcoll_comm *comm_draw(gcoll_comm *world)
{
    int members[MAX_RANKS] = { 0 }, all = gcoll_size(world);
    bool shuffled = draw(2);
    gcoll_comm *comm = NULL;

    size = draw(3) ? 2 + (int)draw(all - 1) : all;
    for (int i = 0; i < all; i++) {
        int other = shuffled ? (int)draw(i + 1) : i;

        members[i] = other < i ? members[other] : i;
        members[other] = i;
    }
    for (rank = 0; rank < size && members[rank] != gcoll_rank(world);)
        rank++;
    if (rank < size)
        OK(gcoll_comm_create(world, members, size, &comm));
    return comm;
}

static void seed_tell(void)
{
    if (seed >= 0)
        fprintf(stderr, "that was seed %ld, on rank %d of %d\n", seed, rank, size);
}

int main(int argc, char **argv)
{
    gcoll_comm *world = comm_named("world");
    long failures[2] = { 0, 0 };

    CHECK(argc == 3 && gcoll_size(world) <= MAX_RANKS);
    atexit(seed_tell);
    seed = strtol(argv[1], NULL, 10);
    for (long end = seed + strtol(argv[2], NULL, 10); seed < end; seed++) {
        state = (uint64_t)seed * 0x9e3779b97f4a7c15U;
        gcoll_comm *comm = comm_draw(world);

        alarm(HANG_SECONDS);
        if (comm)
            trial_run(comm, failures);
        OK(gcoll_comm_free(comm));
        OK(gcoll_barrier(world, NULL));
    }
    seed = -1;
    printf("rank %d is right: %ld errors in the call, %ld later\n", gcoll_rank(world), failures[0],
           failures[1]);
    return EXIT_SUCCESS;
}
