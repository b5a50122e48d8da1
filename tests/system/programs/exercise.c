/* Random collectives on all kinds of communicator, checked byte for byte.
 *
 * usage: exercise SEED BATCHES MAX_COUNT [COMMUNICATOR]... */
#include "exercise.h"

#include <string.h>

enum {
    MAX_COMMS = 16,
    MAX_BATCH = 4,
    GUARD_BYTES = 16,
    UNTOUCHED = 0x5a
};

static uint64_t mix(uint64_t a, uint64_t b)
{
    uint64_t x = (a ^ b * 0x9e3779b97f4a7c15U) * 0xd6e8feb86659fd93U + 1;

    return (x ^ x >> 29) * 0xd6e8feb86659fd93U >> 8;
}

static size_t draw(uint64_t *state, size_t bound)
{
    *state = mix(*state, 1);
    return *state % bound;
}

double trial_value(const struct trial *trial, int rank, int block, size_t index)
{
    uint64_t random = mix(mix(trial->seed, (uint64_t)rank << 20 | block), index);

    if (trial->kind < REDUCE || trial->kind > REDUCE_SCATTER)
        return (double)(random % 127);
    return trial->op == GCOLL_PROD ? (rank < 6 ? 1 + (double)(random % 2) : 1)
                                   : (double)(random % 4);
}

/* Exact for whole numbers, and rounding to nearest even for averages. */
static uint16_t narrow(double value, int fraction_bits, int bias)
{
    int exponent = 0;

    if (value == 0)
        return 0;
    for (; value >= 2; exponent++)
        value /= 2;
    for (; value < 1; exponent--)
        value *= 2;
    double scaled = (value - 1) * (1 << fraction_bits);
    int fraction = (int)scaled;

    fraction += scaled - fraction > 0.5 || (scaled - fraction == 0.5 && fraction % 2);
    return (uint16_t)(((exponent + bias) << fraction_bits) + fraction);
}

void trial_store(const struct trial *trial, char *buffer, size_t index, double value)
{
    union {
        int64_t whole; /* little-endian, so its first bytes serve the narrower integers */
        uint16_t half;
        float single;
        double precise;
    } element = { (int64_t)value };

    if (trial->type == GCOLL_FLOAT16 || trial->type == GCOLL_BFLOAT16)
        element.half = trial->type == GCOLL_FLOAT16 ? narrow(value, 10, 15) : narrow(value, 7, 127);
    else if (trial->type == GCOLL_FLOAT32)
        element.single = (float)value;
    else if (trial->type == GCOLL_FLOAT64)
        element.precise = value;
    memcpy(buffer + index * trial->element_bytes, &element, trial->element_bytes);
}

/* Blocks lie backwards, with gaps. In place, an alltoallv's counts are symmetric. */
static size_t blocks_draw(const struct trial *trial, bool sending, size_t **counts,
                          size_t **offsets)
{
    size_t end = 0;

    *counts = zeroed(trial->size * sizeof(size_t));
    *offsets = zeroed(trial->size * sizeof(size_t));
    for (int peer = trial->size - 1; peer >= 0; peer--) {
        uint64_t from = sending ? trial->rank : peer, to = sending ? peer : trial->rank;
        uint64_t random = mix(trial->seed, trial->kind == ALLGATHERV ? from
                                           : trial->in_place         ? from * to + from + to
                                                                     : from << 20 | to);

        (*counts)[peer] = random % 4 ? random / 4 % (trial->count + 1) : 0;
        (*offsets)[peer] = end + 1;
        end += (*counts)[peer] + 1;
    }
    return end;
}

static void extents_draw(struct trial *t)
{
    bool is_root = t->rank == t->root;
    size_t all = t->count * t->size;

    t->in_elements = t->out_elements = t->kind == BARRIER ? 0 : t->count;
    if (t->kind == REDUCE_SCATTER || t->kind == ALLTOALL || t->kind == SCATTER)
        t->in_elements = t->kind == SCATTER && !is_root ? 0 : all;
    if (t->kind == ALLGATHER || t->kind == ALLTOALL || t->kind == GATHER)
        t->out_elements = all;
    if ((t->kind == REDUCE || t->kind == GATHER) && !is_root)
        t->out_elements = 0;
    if (t->kind >= ALLGATHERV)
        t->out_elements = blocks_draw(t, false, &t->out_counts, &t->out_offsets);
    if (t->kind == ALLGATHERV)
        t->in_elements = t->out_counts[t->rank];
    if (t->kind == ALLTOALLV)
        t->in_elements = blocks_draw(t, true, &t->in_counts, &t->in_offsets);
    t->in_place = t->kind == BROADCAST ||
                  (t->in_place &&
                   (is_root || (t->kind != REDUCE && t->kind != GATHER && t->kind != SCATTER)));
    if (t->in_place && (t->kind == ALLGATHER || t->kind == GATHER || t->kind == ALLGATHERV))
        t->in_shift = t->out_offsets ? t->out_offsets[t->rank] : t->rank * t->count;
    if (t->in_place && (t->kind == REDUCE_SCATTER || t->kind == SCATTER))
        t->out_shift = t->rank * t->count;
}

static size_t memory_bytes(const struct trial *t, size_t elements)
{
    size_t largest = t->in_elements > t->out_elements ? t->in_elements : t->out_elements;

    return (t->in_place ? largest : elements) * t->element_bytes + GUARD_BYTES;
}

static void trial_draw(struct trial *t, gcoll_comm *comm, uint64_t *state, size_t max_count)
{
    static const size_t widths[] = { 1, 1, 4, 4, 8, 8, 2, 2, 4, 8 };

    *t = (struct trial){
        .comm = comm, .rank = gcoll_rank(comm), .size = gcoll_size(comm), .seed = *state
    };
    t->kind = draw(state, KINDS);
    do {
        t->type = draw(state, GCOLL_FLOAT64 + 1);
        t->op = draw(state, t->type < GCOLL_FLOAT16 ? GCOLL_BXOR + 1 : GCOLL_AVG + 1);
    } while (!oracle_knows(t->type, t->op));
    t->element_bytes = widths[t->type];
    t->root = (int)draw(state, t->size);
    t->in_place = draw(state, 3) == 0;
    size_t limit = max_count >> draw(state, 20);

    t->count = draw(state, 2 + (t->kind >= REDUCE_SCATTER ? limit / 4 : limit));
    extents_draw(t);
    t->input = zeroed(t->in_elements * t->element_bytes);
    t->expected = zeroed(memory_bytes(t, t->out_elements));
    t->in_memory = zeroed(memory_bytes(t, t->in_elements) + 8);
    t->out_memory = zeroed(memory_bytes(t, t->out_elements) + 8);
    t->out = t->out_memory + mix(t->seed, t->rank) % 8;
    t->in = t->in_place ? t->out : t->in_memory + mix(t->seed, ~t->rank) % 8;
}

static void trial_load(struct trial *t, int repetition)
{
    bool per_peer = t->kind == REDUCE_SCATTER || t->kind == ALLTOALL || t->kind == SCATTER ||
                    t->kind == ALLTOALLV;
    char *whole = t->expected;

    t->seed = mix(t->seed, repetition);
    memset(t->input, UNTOUCHED, t->in_elements * t->element_bytes);
    for (int block = 0; t->in_elements && block < (per_peer ? t->size : 1); block++) {
        size_t offset = t->in_offsets ? t->in_offsets[block] : block * t->count;
        size_t count = t->in_counts ? t->in_counts[block] : per_peer ? t->count : t->in_elements;

        for (size_t i = 0; i < count; i++)
            trial_store(t, t->input, offset + i, trial_value(t, t->rank, block, i));
    }
    memset(t->out, UNTOUCHED, memory_bytes(t, t->out_elements));
    memcpy(t->in + t->in_shift * t->element_bytes, t->input, t->in_elements * t->element_bytes);
    memcpy(whole, t->out, memory_bytes(t, t->out_elements));
    t->expected += t->out_shift * t->element_bytes;
    oracle_fill(t);
    t->expected = whole;
}

static int trial_call(struct trial *t, gcoll_request **request)
{
    const char *in = t->in_elements || t->in_place ? t->in : NULL;
    char *out = t->out_elements || t->in_place ? t->out : NULL;

    switch (t->kind) {
    case BROADCAST:
        return gcoll_broadcast(t->comm, out, t->count, t->type, t->root, request);
    case REDUCE:
        return gcoll_reduce(t->comm, in, out, t->count, t->type, t->op, t->root, request);
    case ALLREDUCE:
        return gcoll_allreduce(t->comm, in, out, t->count, t->type, t->op, request);
    case REDUCE_SCATTER:
        return gcoll_reduce_scatter(t->comm, in, out, t->count, t->type, t->op, request);
    case ALLGATHER:
        return gcoll_allgather(t->comm, in, out, t->count, t->type, request);
    case ALLTOALL:
        return gcoll_alltoall(t->comm, in, out, t->count, t->type, request);
    case GATHER:
        return gcoll_gather(t->comm, in, out, t->count, t->type, t->root, request);
    case SCATTER:
        return gcoll_scatter(t->comm, in, out, t->count, t->type, t->root, request);
    case ALLGATHERV:
        return gcoll_allgatherv(t->comm, in, out, t->out_counts, t->out_offsets, t->type, request);
    case ALLTOALLV:
        return gcoll_alltoallv(t->comm, in, t->in_counts, t->in_offsets, out, t->out_counts,
                               t->out_offsets, t->type, request);
    default:
        return gcoll_barrier(t->comm, request);
    }
}

static void trial_prepare(struct trial *t)
{
    gcoll_request *request;

    OK(trial_call(t, &request));
    t->request = request;
}

static void trial_check(const struct trial *t)
{
    if (memcmp(t->out, t->expected, memory_bytes(t, t->out_elements)) == 0 &&
        (t->in_place || memcmp(t->in, t->input, t->in_elements * t->element_bytes) == 0))
        return;
    fprintf(stderr,
            "wrong on rank %d of %d: kind %d, count %zu, type %d, op %d, root %d, in place %d\n",
            t->rank, t->size, t->kind, t->count, t->type, t->op, t->root, t->in_place);
    exit(EXIT_FAILURE);
}

static void trial_free(struct trial *t)
{
    void *memory[] = { t->in_counts, t->in_offsets, t->out_counts, t->out_offsets,
                       t->input,     t->expected,   t->in_memory,  t->out_memory };

    OK(gcoll_request_free(t->request));
    for (size_t i = 0; i < sizeof(memory) / sizeof(memory[0]); i++)
        free(memory[i]);
}

/* The first runs at once, while the others are in flight; ranks start those in different orders. */
static void batch_run(struct trial *trials, int count, int repetition, int world_rank)
{
    gcoll_request *requests[MAX_BATCH];
    int done = count == 1 || repetition;

    for (int i = 0; i < count; i++)
        trial_load(&trials[i], repetition);
    for (int i = 0; i < count - 1; i++) {
        requests[i] = trials[1 + (i + world_rank) % (count - 1)].request;
        OK(gcoll_start(requests[i]));
    }
    OK(trial_call(&trials[0], NULL));
    for (int tries = 0; !done && tries < 100; tries++)
        OK(gcoll_test(requests[0], &done));
    OK(gcoll_wait_all(requests, count - 1));
    for (int i = 0; i < count; i++)
        trial_check(&trials[i]);
}

/* A split that mixes the nodes up, and the world backwards. */
static int comms_make(gcoll_comm **comms, uint64_t seed)
{
    gcoll_comm *world = comms[0] = comm_named("world");
    int rank = gcoll_rank(world), size = gcoll_size(world), *backwards = zeroed(size * sizeof(int));

    OK(gcoll_comm_split(world, mix(seed, rank) % 3 == 0, (int)(mix(seed, ~rank) % 5), &comms[1]));
    for (int i = 0; i < size; i++)
        backwards[i] = size - 1 - i;
    OK(gcoll_comm_create(world, backwards, size, &comms[2]));
    CHECK(gcoll_world_rank(comms[2], 0) == size - 1 && gcoll_rank(comms[2]) == size - 1 - rank);
    free(backwards);
    comms[3] = comm_named("node");
    comms[4] = comm_named("cross");
    return 5;
}

int main(int argc, char **argv)
{
    gcoll_comm *comms[MAX_COMMS];
    struct trial trials[MAX_BATCH];

    CHECK(argc >= 4 && argc < MAX_COMMS);
    uint64_t seed = strtoull(argv[1], NULL, 10);

    oracle_start();
    int comm_count = comms_make(comms, seed);

    for (int i = 4; i < argc; i++)
        comms[comm_count++] = comm_named(argv[i]);
    for (long batch = strtol(argv[2], NULL, 10); batch > 0; batch--) {
        int count = 1 + (int)draw(&seed, MAX_BATCH);

        for (int i = 0; i < count; i++) {
            gcoll_comm *comm = comms[draw(&seed, 2) ? 0 : draw(&seed, comm_count)];
            uint64_t state = mix(seed, i);

            trial_draw(&trials[i], comm, &state, strtoull(argv[3], NULL, 10));
            if (i > 0)
                trial_prepare(&trials[i]);
        }
        for (int repetition = 0; repetition < 2; repetition++)
            batch_run(trials, count, repetition, gcoll_rank(comms[0]));
        for (int i = 0; i < count; i++)
            trial_free(&trials[i]);
    }
    OK(gcoll_comm_free(comms[1]));
    OK(gcoll_comm_free(comms[2]));
    oracle_stop();
    printf("rank %d of %d is right\n", gcoll_rank(comms[0]), gcoll_size(comms[0]));
    return EXIT_SUCCESS;
}
