/* Every collective on device buffers, against the same call on host buffers. Nothing but the stream
 * orders a call after its input's upload, or the download after the call. */
#include <string.h>

#include "algo/algorithm.h"
#include "reduce/half.h"
#include "reduce/reduce.h"
#include "tests/gpu/device.h"
#include "util/bits.h"

enum {
    MAX_RANKS_CHECKED = 16,
    MARGIN_BYTES = 256,
    PATTERN_ELEMENTS = 4099,
    MESSAGES = 3
};

struct trial {
    enum collective collective;
    gcoll_type type;
    gcoll_op op;
    int root;
    size_t count, skew_in, skew_out;
    bool in_place, prepared;
    size_t counts[2][MAX_RANKS_CHECKED], offsets[2][MAX_RANKS_CHECKED]; /* of input and output */
    size_t bytes; /* of either buffer, with margins */
};

static gcoll_comm *world;
static int rank, size;
static struct mirror input, output;
static char *host_input, *host_output;

/* Sums and products of these are exact in any order. */
static void element_write(gcoll_type type, char *place, uint64_t draw)
{
    float value = (float)(draw % 2 + 1) * (draw & 2 ? -1.0F : 1.0F);
    double wide = value;
    uint16_t half = type == GCOLL_FLOAT16 ? float16_narrow(value) : bfloat16_narrow(value);

    memcpy(place,
           type < GCOLL_FLOAT16    ? (void *)&draw
           : type < GCOLL_FLOAT32  ? (void *)&half
           : type == GCOLL_FLOAT32 ? (void *)&value
                                   : (void *)&wide,
           type_bytes(type));
}

static void buffer_fill(const struct trial *trial, char *buffer, char *twin)
{
    size_t width = type_bytes(trial->type), done = 0;
    uint64_t seed = id_derive(random_next(), rank);

    for (; done < trial->bytes && done < PATTERN_ELEMENTS * width; done += width)
        element_write(trial->type, buffer + done, id_derive(seed, done));
    for (; done < trial->bytes; done *= 2)
        memcpy(buffer + done, buffer, done < trial->bytes - done ? done : trial->bytes - done);
    memcpy(twin, buffer, trial->bytes);
}

/* Blocks have gaps between them, and some are empty. In place, a pair's two counts are equal. */
static void blocks_draw(struct trial *trial)
{
    uint64_t seed = random_next();

    for (int side = 0; side < 2; side++) {
        for (int peer = 0; peer < size; peer++) {
            int from = side ? peer : rank, to = side ? rank : peer;
            uint64_t draw = id_derive(seed, trial->collective == COLLECTIVE_ALLGATHERV ? peer
                                            : trial->in_place                          ? from + to
                                                              : from * size + to);

            trial->counts[side][peer] =
                draw % 4 ? trial->count - (draw >> 8) % trial->count / 2 : 0;
            trial->offsets[side][peer] = (size - 1 - peer) * (trial->count + 1);
        }
    }
}

static int call(const struct trial *t, char *in, char *out, gcoll_request **request)
{
    out += t->skew_out;
    in = t->in_place ? out : in + t->skew_in;
    switch (t->collective) {
    case COLLECTIVE_BROADCAST:
        return gcoll_broadcast(world, out, t->count, t->type, t->root, request);
    case COLLECTIVE_REDUCE:
        return gcoll_reduce(world, in, out, t->count, t->type, t->op, t->root, request);
    case COLLECTIVE_ALLREDUCE:
        return gcoll_allreduce(world, in, out, t->count, t->type, t->op, request);
    case COLLECTIVE_REDUCE_SCATTER:
        return gcoll_reduce_scatter(world, in, out, t->count, t->type, t->op, request);
    case COLLECTIVE_ALLGATHER:
        return gcoll_allgather(world, in, out, t->count, t->type, request);
    case COLLECTIVE_ALLTOALL:
        return gcoll_alltoall(world, in, out, t->count, t->type, request);
    case COLLECTIVE_GATHER:
        return gcoll_gather(world, in, out, t->count, t->type, t->root, request);
    case COLLECTIVE_SCATTER:
        return gcoll_scatter(world, in, out, t->count, t->type, t->root, request);
    case COLLECTIVE_ALLGATHERV:
        return gcoll_allgatherv(world, in, out, t->counts[1], t->offsets[1], t->type, request);
    default:
        return gcoll_alltoallv(world, in, t->counts[0], t->offsets[0], out, t->counts[1],
                               t->offsets[1], t->type, request);
    }
}

static void buffers_fill(const struct trial *trial)
{
    buffer_fill(trial, input.host, host_input);
    buffer_fill(trial, output.host, host_output);
}

static void buffers_upload(const struct trial *trial)
{
    mirror_upload(input, trial->bytes);
    mirror_upload(output, trial->bytes);
}

static void buffers_compare(const struct trial *t, const char *name)
{
    mirror_download(output, t->bytes);
    mirror_download(input, t->bytes);
    GPU(driver->stream_finish(stream));
    if (memcmp(output.host, host_output, t->bytes) == 0 &&
        memcmp(input.host, host_input, t->bytes) == 0)
        return;
    fprintf(stderr, "rank %d: %s is wrong: %zu of %s, %s, root %d, in place %d, prepared %d\n",
            rank, name, t->count, type_name(t->type), op_name(t->op), t->root, t->in_place,
            t->prepared);
    exit(EXIT_FAILURE);
}

static void trial_run(const struct trial *trial)
{
    static const char *const names[] = { "barrier",        "broadcast",  "reduce",   "allreduce",
                                         "reduce_scatter", "allgather",  "alltoall", "gather",
                                         "scatter",        "allgatherv", "alltoallv" };
    gcoll_request *request = NULL;

    if (trial->prepared)
        OK(call(trial, input.device, output.device, &request));
    for (int run = 0; run <= trial->prepared; run++) {
        buffers_fill(trial);
        OK(call(trial, host_input, host_output, NULL));
        buffers_upload(trial);
        OK(request ? gcoll_start(request) : call(trial, input.device, output.device, NULL));
        if (request)
            OK(gcoll_wait(request));
        buffers_compare(trial, names[trial->collective]);
    }
    OK(gcoll_request_free(request));
}

static struct trial trial_draw(enum collective collective, size_t block_bytes, int turn)
{
    struct trial trial = { collective, (gcoll_type)(random_next() % TYPE_COUNT),
                           .root = (int)(random_next() % size) };
    size_t width = type_bytes(trial.type);

    if (collective <= COLLECTIVE_REDUCE_SCATTER)
        trial.op = (gcoll_op)(random_next() % (trial.type < GCOLL_FLOAT16 ? OP_COUNT : GCOLL_BAND));
    trial.count = block_bytes / width + 1;
    trial.skew_in = random_next() % 3 * width;
    trial.skew_out = random_next() % 3 * width;
    trial.in_place = turn % 2;
    trial.prepared = random_next() % 3 == 0;
    trial.bytes = (collective < COLLECTIVE_REDUCE_SCATTER ? 1 : size) * (trial.count + 1) * width +
                  MARGIN_BYTES;
    blocks_draw(&trial);
    return trial;
}

/* Round a ring, with one tag: a long message must not be overtaken by the short ones after it. */
static void messages_pass(char *in, char *out, size_t longest)
{
    const size_t lengths[MESSAGES] = { longest, 8, 70000 };
    gcoll_request *requests[2 * MESSAGES];
    size_t offset = 0;

    for (int i = 0; i < MESSAGES; offset += lengths[i++]) {
        OK(gcoll_send(world, in + offset, lengths[i], GCOLL_UINT8, (rank + 1) % size, 5,
                      &requests[i]));
        OK(gcoll_recv(world, out + offset, lengths[i], GCOLL_UINT8, (rank + size - 1) % size, 5,
                      &requests[MESSAGES + i]));
    }
    OK(gcoll_start_all(requests, 2 * MESSAGES));
    OK(gcoll_wait_all(requests, 2 * MESSAGES));
    for (int i = 0; i < 2 * MESSAGES; i++)
        OK(gcoll_request_free(requests[i]));
}

static void messages_check(size_t bytes)
{
    struct trial trial = { .type = GCOLL_UINT8, .count = bytes - 80000, .bytes = bytes };

    buffers_fill(&trial);
    messages_pass(host_input, host_output, trial.count);
    buffers_upload(&trial);
    messages_pass(input.device, output.device, trial.count);
    buffers_compare(&trial, "send or recv");
}

static const char *path_find(void)
{
    gcoll_request *request;

    OK(gcoll_allreduce(world, input.device, output.device, 1, GCOLL_INT32, GCOLL_SUM, &request));
    const char *path = strcmp(gcoll_private_chosen(request), "nccl") ? "engine" : "nccl";

    OK(gcoll_request_free(request));
    return path;
}

/* With each of the collective's algorithms in turn. */
static int collective_check(enum collective collective, const size_t *sizes, int rounds)
{
    int trials = 0, algorithms_count = 0;

    while (algorithm_name_at(collective, algorithms_count))
        algorithms_count++;
    for (int i = 0; i < algorithms_count * rounds; i++) {
        OK(gcoll_private_force(world, algorithm_name_at(collective, i / rounds)));
        for (const size_t *each = sizes; *each; each++, trials++) {
            struct trial trial = trial_draw(collective, *each - 1, i + (int)(each - sizes));

            trial_run(&trial);
        }
    }
    OK(gcoll_private_force(world, NULL));
    return trials;
}

void collectives_check(const char *path, bool quick)
{
    static const size_t sizes[] = { 1, 3000, 300000, 0 };
    int trials = 0;

    device_open();
    world = comm_named("world");
    rank = gcoll_rank(world);
    size = gcoll_size(world);
    CHECK(size <= MAX_RANKS_CHECKED);
    /* Enough for several segments, and in the full run for several on each lane. */
    size_t block = quick ? 4300000 : 36000000, room = size * (block + 16) + MARGIN_BYTES;

    input = mirror_make(room);
    output = mirror_make(room);
    host_input = zeroed(room);
    host_output = zeroed(room);
    OK(gcoll_comm_set_stream(world, stream));
    const char *found = path_find();

    CHECK(!strcmp(path, "any") || !strcmp(path, found));
    for (enum collective each = COLLECTIVE_BROADCAST; each < COLLECTIVE_SEND; each++) {
        struct trial large = trial_draw(each, block, (int)random_next() & 1);

        trials += collective_check(each, sizes, quick ? 2 : 6) + 1;
        trial_run(&large);
    }
    messages_check(size * block);
    OK(gcoll_barrier(world, NULL));
    if (rank == 0)
        printf("%s, on %s: %d collectives, and sends and receives, are right\n",
               device->vendor->name,
               strcmp(found, "nccl") ? "gcoll's engine" : device->vendor->collectives, trials);
}
