/* Every operation on ordinary memory, against a model, and then on the memory of gcoll_alloc() and
 * on mixtures, against the bits of that first run.
 *
 * Usage: memory_results [HINDRANCE]. Each rank prints how much the kernel copied for it, and
 * whether it has mapped a peer's heap. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "memory.h"

enum operation {
    ALLREDUCE,
    SECOND_ALLREDUCE, /* so that two are in flight */
    REDUCE,
    REDUCE_SCATTER,
    BROADCAST,
    ALLGATHER,
    ALLGATHERV,
    GATHER,
    SCATTER,
    ALLTOALL,
    ALLTOALLV, /* from here on, never in place */
    SHIFT,     /* a send and a receive */
    OPERATIONS
};

enum placing {
    ORDINARY,
    ALLOCATED,
    UNALIGNED,
    ODD_RANKS,
    INPUT_OR_OUTPUT,
    PLACINGS
};

enum {
    MAX_RANKS = 16,
    ROOT = 1,
    GUARD_BYTES = 64,
    UNWRITTEN = 0x7b,
};

struct buffer {
    char *base, *data;
    bool is_allocated;
};

/* Both buffers have a block of `count` floats for each rank. */
struct trial {
    enum operation operation;
    bool in_place;
    struct buffer in, out;
    char *first_result;
};

static gcoll_comm *world;
static int me, size;
static size_t count, bytes, kernel_bytes;
static float *input;

ssize_t process_vm_readv(pid_t pid, const struct iovec *here, unsigned long here_count,
                         const struct iovec *there, unsigned long there_count, unsigned long flags)
{
    ssize_t result = kernel_read(pid, here, here_count, there, there_count);

    CHECK(flags == 0);
    kernel_bytes += result > 4096 ? result : 0;
    return result;
}

static uint32_t scrambled(int rank, size_t index)
{
    uint64_t bits = (index * MAX_RANKS + rank + 1) * 0x9e3779b97f4a7c15;

    return (bits ^ bits >> 29) * 0xbf58476d1ce4e5b9 >> 32;
}

/* Sums of these depend on their order. */
static float value(int rank, size_t index)
{
    return (float)scrambled(rank, index) * 0x1p-32F;
}

static double sum(size_t index)
{
    double total = 0;

    for (int rank = 0; rank < size; rank++)
        total += value(rank, index);
    return total;
}

static size_t uneven_count(int from, int to)
{
    return count - (from + 2 * to) % 4 * (count / 16);
}

/* Whether the operation sets this element of the output, and to what. */
static bool model(const struct trial *trial, size_t index, double *expected)
{
    int block = (int)(index / count);
    size_t within = index % count, own = me * count + within;
    bool is_result = block == (trial->in_place ? me : 0);

    switch (trial->operation) {
    case ALLREDUCE:
    case SECOND_ALLREDUCE:
    case REDUCE:
        *expected = sum(index);
        return trial->operation != REDUCE || me == ROOT;
    case REDUCE_SCATTER:
        *expected = is_result ? sum(own) : 0;
        return is_result;
    case BROADCAST:
        *expected = value(ROOT, index);
        return true;
    case ALLGATHER:
    case ALLGATHERV:
    case GATHER:
        *expected =
            value(block, trial->in_place && (trial->operation != GATHER || block == ROOT) ? index
                                                                                          : within);
        return trial->operation == GATHER
                   ? me == ROOT
                   : trial->operation == ALLGATHER || within < uneven_count(block, 0);
    case SCATTER:
        *expected = value(ROOT, own);
        return me == ROOT ? is_result : block == 0;
    case ALLTOALL:
    case ALLTOALLV:
        *expected = value(block, own);
        return trial->operation == ALLTOALL || within < uneven_count(block, me);
    default:
        *expected = value((me + size - 1) % size, index);
        return true;
    }
}

static bool starts_with_input(const struct trial *trial)
{
    return trial->in_place || trial->operation == BROADCAST;
}

static void model_check(const struct trial *trial)
{
    const float *out = (const float *)trial->out.data;
    double expected, tolerance = trial->operation <= REDUCE_SCATTER ? 1e-5 : 0;

    for (size_t i = 0; i < count * size; i++) {
        if (model(trial, i, &expected))
            CHECK(fabs(out[i] - expected) <= tolerance);
        else if (starts_with_input(trial))
            CHECK(out[i] == input[i] || trial->operation == REDUCE_SCATTER);
        else
            CHECK(holds_only(out + i, sizeof(float), UNWRITTEN));
    }
}

static struct buffer buffer_make(enum placing placing, bool is_output)
{
    size_t before = placing == UNALIGNED ? 1 + 2 * me + 4 * is_output : 0;
    struct buffer buffer = { .is_allocated = placing == ODD_RANKS         ? me % 2
                                             : placing == INPUT_OR_OUTPUT ? me % 2 == is_output
                                                                          : placing != ORDINARY };

    buffer.base = (buffer.is_allocated ? allocated : zeroed)(before + bytes + GUARD_BYTES);
    buffer.data = buffer.base + before;
    return buffer;
}

static void buffer_free(const struct buffer *buffer)
{
    CHECK(holds_only(buffer->base, buffer->data - buffer->base, 0));
    CHECK(holds_only(buffer->data + bytes, GUARD_BYTES, 0));
    if (buffer->is_allocated)
        OK(gcoll_free(buffer->base));
    else
        free(buffer->base);
}

static void uneven_call(const struct trial *trial, const void *in, gcoll_request **request)
{
    size_t offsets[MAX_RANKS], sent[MAX_RANKS], received[MAX_RANKS];

    for (int rank = 0; rank < size; rank++) {
        offsets[rank] = rank * count;
        sent[rank] = uneven_count(me, rank);
        received[rank] = uneven_count(rank, trial->operation == ALLTOALLV ? me : 0);
    }
    if (trial->operation == ALLTOALLV)
        OK(gcoll_alltoallv(world, in, sent, offsets, trial->out.data, received, offsets,
                           GCOLL_FLOAT32, request));
    else
        OK(gcoll_allgatherv(world, in, trial->out.data, received, offsets, GCOLL_FLOAT32, request));
}

/* A shift takes two requests. Without any, rank 0 sends first and the others receive first. */
static void shift_call(const void *in, void *out, gcoll_request **requests)
{
    for (int turn = 0; turn < 2; turn++) {
        gcoll_request **request = requests ? requests + turn : NULL;

        if (turn == (me > 0))
            OK(gcoll_send(world, in, count * size, GCOLL_FLOAT32, (me + 1) % size, 0, request));
        else
            OK(gcoll_recv(world, out, count * size, GCOLL_FLOAT32, (me + size - 1) % size, 0,
                          request));
    }
}

static void trial_call(const struct trial *trial, gcoll_request **request)
{
    char *out = trial->out.data, *in = trial->in_place ? out : trial->in.data;
    size_t all = count * size;

    switch (trial->operation) {
    case ALLREDUCE:
    case SECOND_ALLREDUCE:
        OK(gcoll_allreduce(world, in, out, all, GCOLL_FLOAT32, GCOLL_SUM, request));
        break;
    case REDUCE:
        OK(gcoll_reduce(world, in, out, all, GCOLL_FLOAT32, GCOLL_SUM, ROOT, request));
        break;
    case REDUCE_SCATTER:
        OK(gcoll_reduce_scatter(world, in, out, count, GCOLL_FLOAT32, GCOLL_SUM, request));
        break;
    case BROADCAST:
        OK(gcoll_broadcast(world, out, all, GCOLL_FLOAT32, ROOT, request));
        break;
    case ALLGATHER:
        OK(gcoll_allgather(world, in, out, count, GCOLL_FLOAT32, request));
        break;
    case GATHER:
        OK(gcoll_gather(world, in, me == ROOT ? out : NULL, count, GCOLL_FLOAT32, ROOT, request));
        break;
    case SCATTER:
        OK(gcoll_scatter(world, me == ROOT ? in : NULL, out, count, GCOLL_FLOAT32, ROOT, request));
        break;
    case ALLTOALL:
        OK(gcoll_alltoall(world, in, out, count, GCOLL_FLOAT32, request));
        break;
    case SHIFT:
        shift_call(in, out, request);
        break;
    default:
        uneven_call(trial, in, request);
    }
}

static void trial_fill(const struct trial *trial)
{
    memcpy(trial->in.data, input, bytes);
    if (starts_with_input(trial))
        memcpy(trial->out.data, input, bytes);
    else
        memset(trial->out.data, UNWRITTEN, bytes);
}

/* Overwrites the input at once, which a peer that still read it would notice. */
static void trial_check(struct trial *trial)
{
    CHECK(memcmp(trial->in.data, input, bytes) == 0);
    memset(trial->in.data, UNWRITTEN, bytes);
    if (!trial->first_result) {
        model_check(trial);
        trial->first_result = memcpy(zeroed(bytes), trial->out.data, bytes);
    }
    CHECK(memcmp(trial->out.data, trial->first_result, bytes) == 0);
}

/* Each alone, and then all in flight at once. A few ranks have time to do that twice. */
static void placing_try(struct trial *trials, enum placing placing)
{
    gcoll_request *requests[OPERATIONS + 1];

    for (int i = 0; i < OPERATIONS; i++) {
        trials[i].in = buffer_make(placing, false);
        trials[i].out = buffer_make(placing, true);
        trial_fill(&trials[i]);
        trial_call(&trials[i], NULL);
        trial_check(&trials[i]);
        trial_call(&trials[i], &requests[i]);
    }
    for (int start = 0; start < (size <= 3 ? 2 : 1); start++) {
        for (int i = 0; i < OPERATIONS; i++)
            trial_fill(&trials[i]);
        OK(gcoll_start_all(requests, OPERATIONS + 1));
        OK(gcoll_wait_all(requests, OPERATIONS + 1));
        for (int i = 0; i < OPERATIONS; i++)
            trial_check(&trials[i]);
    }
    for (int i = 0; i <= OPERATIONS; i++)
        OK(gcoll_request_free(requests[i]));
    for (int i = 0; i < OPERATIONS; i++) {
        buffer_free(&trials[i].in);
        buffer_free(&trials[i].out);
    }
}

static void count_try(size_t block_count)
{
    count = block_count;
    bytes = count * size * sizeof(float);
    input = zeroed(bytes);
    for (size_t i = 0; i < count * size; i++)
        input[i] = value(me, i);
    for (int in_place = 0; in_place < 2; in_place++) {
        struct trial trials[OPERATIONS];

        for (int i = 0; i < OPERATIONS; i++)
            trials[i] = (struct trial){ .operation = i, .in_place = in_place && i < ALLTOALLV };
        for (int placing = 0; placing < PLACINGS; placing++)
            placing_try(trials, placing);
        for (int i = 0; i < OPERATIONS; i++)
            free(trials[i].first_result);
    }
    free(input);
}

/* Random bits, with NaNs among them, in whole allocations that end within a page. */
static void reduction_compare(gcoll_type type, gcoll_op op, size_t length)
{
    static const size_t widths[] = { 1, 1, 4, 4, 8, 8, 2, 2, 4, 8 };
    uint32_t *plain = zeroed(length), *in = allocated(length), *out = allocated(length);

    for (size_t i = 0; i < length / sizeof(*in); i++)
        plain[i] = in[i] = scrambled(me, i);
    OK(gcoll_allreduce(world, plain, plain, length / widths[type], type, op, NULL));
    OK(gcoll_allreduce(world, in, out, length / widths[type], type, op, NULL));
    OK(gcoll_allreduce(world, in, in, length / widths[type], type, op, NULL));
    CHECK(memcmp(out, plain, length) == 0 && memcmp(in, plain, length) == 0);
    free(plain);
    OK(gcoll_free(in));
    OK(gcoll_free(out));
}

static void filter_install(void)
{
    struct sock_filter kills[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 4, kills }) == 0);
}

/* Leaves room for this program's buffers, but not for the far part of a peer's heap that they are
 * in. Returns the allocation that comes before them. */
static void *address_space_limit(bool is_limited)
{
    void *filler = allocated(512 << 20);
    FILE *file = fopen("/proc/self/statm", "r");
    char pages[32];

    CHECK(file && fgets(pages, sizeof(pages), file));
    fclose(file);
    rlim_t limit = strtoull(pages, NULL, 10) * getpagesize() + (448 << 20);

    CHECK(!is_limited || setrlimit(RLIMIT_AS, &(struct rlimit){ limit, limit }) == 0);
    return filler;
}

static bool heap_is_mapped(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512];
    bool found = false;

    CHECK(maps);
    while (!found && fgets(line, sizeof(line), maps))
        found = strstr(line, "gcoll-heap");
    fclose(maps);
    return found;
}

int main(int argc, char **argv)
{
    const char *hindrance = argc > 1 ? argv[1] : "";
    void *filler = NULL;

    if (strcmp(hindrance, "filter") == 0)
        filter_install();
    world = comm_named("world");
    me = gcoll_rank(world);
    size = gcoll_size(world);
    CHECK(size > ROOT && size <= MAX_RANKS);
    if (strcmp(hindrance, "late-filter") == 0)
        filter_install();
    if (strcmp(hindrance, "undumpable") == 0)
        CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);
    if (strncmp(hindrance, "cramped-", 8) == 0)
        filler = address_space_limit(strchr(hindrance, '0' + me));
    count_try(1501);
    count_try((size == 2 ? 48 : 33) << 10);
    for (int type = GCOLL_INT8; type <= GCOLL_FLOAT64 && size <= 3; type++)
        for (int op = GCOLL_SUM; op <= (type < GCOLL_FLOAT16 ? GCOLL_BXOR : GCOLL_AVG); op++)
            reduction_compare(type, op, (160 << 10) + 24);
    if (size <= 3)
        reduction_compare(GCOLL_FLOAT32, GCOLL_SUM, (8 << 20) + 24);
    OK(gcoll_free(filler));
    printf("rank %d is right: kernel=%zu mapped=%d\n", me, kernel_bytes, heap_is_mapped());
    return EXIT_SUCCESS;
}
