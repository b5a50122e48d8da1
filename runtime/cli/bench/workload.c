/* Allocates a workload's buffers, runs its collective, checks the result and times it. */
#include "cli/bench/workload.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "reduce/half.h"
#include "reduce/reduce.h"
#include "util/clock.h"

enum {
    ROOT = 0,
    PROGRESS_MS = 5000,
    CONTRIBUTORS = 8
};

static void require(int result)
{
    if (result != GCOLL_OK) {
        fprintf(stderr, "%s\n", gcoll_last_error());
        exit(EXIT_FAILURE);
    }
}

static gcoll_comm *world(void)
{
    gcoll_comm *comm = NULL;

    require(gcoll_comm_get("world", &comm));
    return comm;
}

bool workload_leads(void)
{
    return gcoll_rank(world()) == 0;
}

static void gpu_require(const struct workload *w, int code, const char *action)
{
    if (code != 0)
        cli_fail(EXIT_FAILURE, "cannot %s: %s reports %s", action, w->gpu->vendor->name,
                 w->gpu->driver->error_name(code));
}

/* The GPU stays current, and its memory is kept, until the process ends. */
static void device_buffers_open(struct workload *w, size_t bytes)
{
    require(gcoll_private_gpu(w->comm, &w->gpu));
    const struct gpu_driver *driver = w->gpu->driver;
    void *in, *out;

    driver->enter();
    gpu_require(w, driver->stream_create(&w->stream), "create a stream");
    gpu_require(w, driver->allocate(bytes, false, &w->device_in), "allocate --max bytes");
    gpu_require(w, driver->allocate(bytes, false, &w->device_out), "allocate --max bytes");
    gpu_require(w, driver->allocate(bytes, true, &in), "pin --max bytes");
    gpu_require(w, driver->allocate(bytes, true, &out), "pin --max bytes");
    w->in = in;
    w->out = out;
    require(gcoll_comm_set_stream(w->comm, w->stream));
}

static void device_finish(const struct workload *w)
{
    if (w->gpu)
        gpu_require(w, w->gpu->driver->stream_finish(w->stream), "finish on the GPU");
}

static void device_copy(const struct workload *w, void *to, const void *from)
{
    if (w->gpu && workload_bytes(w) > 0)
        gpu_require(w, w->gpu->driver->copy(to, from, workload_bytes(w), w->stream), "copy");
}

static char *host_buffer_open(const struct workload *w, size_t bytes)
{
    void *buffer = NULL;

    if (!w->uses_alloc)
        buffer = aligned_alloc(4096, (bytes + 4095) & ~(size_t)4095);
    else if (gcoll_alloc(bytes, &buffer) != GCOLL_OK)
        cli_fail(EXIT_FAILURE, "no memory for two buffers of %zu bytes; lower --max (%s)", bytes,
                 gcoll_last_error());
    if (!buffer)
        cli_fail(EXIT_FAILURE, "no memory for two buffers of %zu bytes; lower --max", bytes);
    return buffer;
}

static size_t *rank_array_open(const struct workload *w)
{
    size_t *array = calloc(gcoll_size(w->comm), sizeof(*array));

    if (!array)
        cli_fail(EXIT_FAILURE, "no memory for the counts of %d ranks", gcoll_size(w->comm));
    return array;
}

void workload_open(struct workload *workload, const struct sweep *sweep)
{
    if (sweep->min_bytes > sweep->max_bytes)
        cli_fail(EXIT_USAGE, "--min is %zu bytes and --max only %zu; raise --max", sweep->min_bytes,
                 sweep->max_bytes);
    bool leads = workload_leads();
    int result = gcoll_comm_get(sweep->comm_name, &workload->comm);

    if (result == GCOLL_ERR_ARGUMENT && !leads)
        exit(EXIT_FAILURE);
    require(result);
    require(gcoll_private_facts(workload->comm, &workload->facts));
    workload->most_ranks = gcoll_size(workload->comm);
    require(gcoll_allreduce(world(), &workload->most_ranks, &workload->most_ranks, 1, GCOLL_INT32,
                            GCOLL_MAX, NULL));
    workload->in_counts = rank_array_open(workload);
    workload->in_offsets = rank_array_open(workload);
    workload->out_counts = rank_array_open(workload);
    workload->out_offsets = rank_array_open(workload);
    if (workload->on_device) {
        device_buffers_open(workload, sweep->max_bytes);
        return;
    }
    workload->in = host_buffer_open(workload, sweep->max_bytes);
    workload->out = host_buffer_open(workload, sweep->max_bytes);
}

void workload_close(struct workload *workload)
{
    free(workload->in_counts);
    free(workload->in_offsets);
    free(workload->out_counts);
    free(workload->out_offsets);
    if (workload->uses_alloc) {
        require(gcoll_free(workload->in));
        require(gcoll_free(workload->out));
    } else if (!workload->on_device) {
        free(workload->in);
        free(workload->out);
    }
}

static bool operation_is_uneven(enum collective operation)
{
    return operation == COLLECTIVE_ALLGATHERV || operation == COLLECTIVE_ALLTOALLV;
}

/* The rank that is `steps` further round the communicator, or back if negative. */
static int rank_after(const struct workload *w, int steps)
{
    return (gcoll_rank(w->comm) + gcoll_size(w->comm) + steps) % gcoll_size(w->comm);
}

/* Uneven blocks lie in slots, which come in pairs of 1.5 and 0.5 times the mean. In an allgatherv,
 * slot k is rank k's. In an alltoallv it travels k + 1 ranks on; the last slot stays with its rank
 * and is never paired, so that as many bytes travel as in an alltoall. */
static size_t slot_offset(const struct workload *w, int slot)
{
    int pairable = gcoll_size(w->comm) - (w->operation == COLLECTIVE_ALLTOALLV);

    return slot * w->count + (slot % 2 && slot < pairable ? w->count / 2 : 0);
}

static void slots_lay_out(struct workload *w)
{
    for (int slot = 0; slot < gcoll_size(w->comm); slot++) {
        int to = rank_after(w, slot + 1);
        int from = w->operation == COLLECTIVE_ALLGATHERV ? slot : rank_after(w, -slot - 1);

        w->in_offsets[to] = w->out_offsets[from] = slot_offset(w, slot);
        w->in_counts[to] = w->out_counts[from] = slot_offset(w, slot + 1) - slot_offset(w, slot);
    }
}

static int collective_call(const struct workload *w, void *in, void *out, gcoll_request **request)
{
    switch (w->operation) {
    case COLLECTIVE_BROADCAST:
        return gcoll_broadcast(w->comm, gcoll_rank(w->comm) == ROOT ? in : out, w->count, w->type,
                               ROOT, request);
    case COLLECTIVE_REDUCE:
        return gcoll_reduce(w->comm, in, out, w->count, w->type, GCOLL_SUM, ROOT, request);
    case COLLECTIVE_ALLREDUCE:
        return gcoll_allreduce(w->comm, in, out, w->count, w->type, GCOLL_SUM, request);
    case COLLECTIVE_REDUCE_SCATTER:
        return gcoll_reduce_scatter(w->comm, in, out, w->count, w->type, GCOLL_SUM, request);
    case COLLECTIVE_ALLGATHER:
        return gcoll_allgather(w->comm, in, out, w->count, w->type, request);
    case COLLECTIVE_ALLTOALL:
        return gcoll_alltoall(w->comm, in, out, w->count, w->type, request);
    case COLLECTIVE_GATHER:
        return gcoll_gather(w->comm, in, out, w->count, w->type, ROOT, request);
    case COLLECTIVE_SCATTER:
        return gcoll_scatter(w->comm, in, out, w->count, w->type, ROOT, request);
    case COLLECTIVE_ALLGATHERV:
        return gcoll_allgatherv(w->comm, in, out, w->out_counts, w->out_offsets, w->type, request);
    case COLLECTIVE_ALLTOALLV:
        return gcoll_alltoallv(w->comm, in, w->in_counts, w->in_offsets, out, w->out_counts,
                               w->out_offsets, w->type, request);
    default:
        return gcoll_barrier(w->comm, request);
    }
}

/* One prepared operation: a collective, or a receive and a send. */
struct prepared {
    gcoll_request *requests[2];
    int count;
};

static void *input_of(const struct workload *w)
{
    return w->gpu ? w->device_in : w->in;
}

static void *output_of(const struct workload *w)
{
    return w->gpu ? w->device_out : w->out;
}

static struct prepared prepared_make(const struct workload *w)
{
    struct prepared made = { .count = w->operation == SENDRECV ? 2 : 1 };

    if (w->operation == SENDRECV) {
        require(gcoll_recv(w->comm, output_of(w), w->count, w->type, rank_after(w, -1), 0,
                           &made.requests[0]));
        require(gcoll_send(w->comm, input_of(w), w->count, w->type, rank_after(w, 1), 0,
                           &made.requests[1]));
    } else {
        require(collective_call(w, input_of(w), output_of(w), &made.requests[0]));
    }
    return made;
}

static void prepared_run(const struct prepared *prepared)
{
    if (prepared->count == 1) {
        require(gcoll_start(prepared->requests[0]));
        require(gcoll_wait(prepared->requests[0]));
    } else {
        require(gcoll_start_all(prepared->requests, prepared->count));
        require(gcoll_wait_all(prepared->requests, prepared->count));
    }
}

static void prepared_free(const struct prepared *prepared)
{
    for (int i = 0; i < prepared->count; i++)
        require(gcoll_request_free(prepared->requests[i]));
}

static void prepared_run_once(const struct workload *w)
{
    struct prepared prepared = prepared_make(w);

    prepared_run(&prepared);
    prepared_free(&prepared);
}

/* A send may wait for its receive, so an exchange needs requests even to run now. */
static void run_now(const struct workload *w)
{
    if (w->operation == SENDRECV)
        prepared_run_once(w);
    else
        require(collective_call(w, input_of(w), output_of(w), NULL));
}

const char *workload_use(struct workload *workload, const char *algorithm)
{
    require(gcoll_private_force(workload->comm, algorithm));
    if (operation_is_uneven(workload->operation))
        slots_lay_out(workload);
    struct prepared prepared = prepared_make(workload);
    const char *chosen = gcoll_private_chosen(prepared.requests[0]);

    prepared_free(&prepared);
    return chosen;
}

static void element_store(gcoll_type type, void *buffer, size_t index, int value)
{
    if (type == GCOLL_FLOAT64)
        ((double *)buffer)[index] = value;
    else if (type == GCOLL_FLOAT32)
        ((float *)buffer)[index] = (float)value;
    else if (type >= GCOLL_FLOAT16)
        ((uint16_t *)buffer)[index] =
            (type == GCOLL_FLOAT16 ? float16_narrow : bfloat16_narrow)((float)value);
    else if (type >= GCOLL_INT64)
        ((int64_t *)buffer)[index] = value;
    else if (type >= GCOLL_INT32)
        ((int32_t *)buffer)[index] = value;
    else
        ((int8_t *)buffer)[index] = (int8_t)value;
}

static bool operation_reduces(enum collective operation)
{
    return operation >= COLLECTIVE_REDUCE && operation <= COLLECTIVE_REDUCE_SCATTER;
}

/* Each element of a sum has only a few contributors, so it is exact in every type at any size. */
static int input_value(const struct workload *w, int rank, size_t index)
{
    size_t size = gcoll_size(w->comm);

    if (operation_reduces(w->operation))
        return (rank + index) % size < CONTRIBUTORS ? 1 + (int)(index % 11) : 0;
    return 1 + (int)(((size_t)rank * 31 + index) % 113);
}

static int uneven_output_value(const struct workload *w, size_t index)
{
    int slot = (int)(index / w->count);

    slot -= index < slot_offset(w, slot);
    if (w->operation == COLLECTIVE_ALLGATHERV)
        return input_value(w, slot, index - slot_offset(w, slot));
    return input_value(w, rank_after(w, -slot - 1), index);
}

static int output_value(const struct workload *w, size_t index)
{
    if (w->operation == SENDRECV)
        return input_value(w, rank_after(w, -1), index);
    if (operation_is_uneven(w->operation))
        return uneven_output_value(w, index);
    int rank = gcoll_rank(w->comm), size = gcoll_size(w->comm), block = (int)(index / w->count);
    bool takes_own_block = w->operation == COLLECTIVE_REDUCE_SCATTER ||
                           w->operation == COLLECTIVE_ALLTOALL ||
                           w->operation == COLLECTIVE_SCATTER;
    size_t source = index % w->count + (takes_own_block ? rank * w->count : 0);

    if (operation_reduces(w->operation))
        return (size < CONTRIBUTORS ? size : CONTRIBUTORS) * (1 + (int)(source % 11));
    return input_value(
        w,
        w->operation == COLLECTIVE_BROADCAST || w->operation == COLLECTIVE_SCATTER ? ROOT : block,
        source);
}

static size_t output_count(const struct workload *w)
{
    bool is_root = gcoll_rank(w->comm) == ROOT;

    if (w->operation == COLLECTIVE_BROADCAST
            ? is_root
            : (w->operation == COLLECTIVE_REDUCE || w->operation == COLLECTIVE_GATHER) && !is_root)
        return 0;
    if (w->operation == COLLECTIVE_REDUCE_SCATTER || w->operation == COLLECTIVE_SCATTER)
        return w->count;
    return workload_bytes(w) / type_bytes(w->type);
}

void workload_fill(struct workload *w)
{
    for (size_t i = 0, count = workload_bytes(w) / type_bytes(w->type); i < count; i++)
        element_store(w->type, w->in, i, input_value(w, gcoll_rank(w->comm), i));
    device_copy(w, w->device_in, w->in);
    device_finish(w);
}

long workload_check(struct workload *w)
{
    size_t width = type_bytes(w->type);
    int64_t wrong = 0;

    memset(w->out, 0, workload_bytes(w));
    device_copy(w, w->device_out, w->out);
    if (w->prepared)
        prepared_run_once(w);
    else
        run_now(w);
    device_copy(w, w->out, w->device_out);
    device_finish(w);
    for (size_t i = 0, count = output_count(w); i < count; i++) {
        _Alignas(8) char element[8];

        element_store(w->type, element, 0, output_value(w, i));
        wrong += memcmp(w->out + i * width, element, width) != 0;
    }
    require(gcoll_allreduce(world(), &wrong, &wrong, 1, GCOLL_INT64, GCOLL_SUM, NULL));
    return wrong;
}

static void calls_run(const struct workload *w, const struct prepared *prepared, long calls)
{
    for (long i = 0; i < calls; i++) {
        if (w->prepared)
            prepared_run(prepared);
        else
            run_now(w);
    }
    device_finish(w);
}

/* Microseconds per call. An untimed call first brings back what another algorithm's turn pushed out
 * of the caches, unless a single call fills the batch. */
static double batch_time(struct workload *w, const char *algorithm, long calls)
{
    workload_use(w, algorithm);
    struct prepared prepared = w->prepared ? prepared_make(w) : (struct prepared){ 0 };

    calls_run(w, &prepared, calls > 1);
    require(gcoll_barrier(world(), NULL));
    int64_t began_ns = clock_ns();

    calls_run(w, &prepared, calls);
    double us = (double)(clock_ns() - began_ns) / 1e3 / (double)calls;

    prepared_free(&prepared);
    require(gcoll_allreduce(world(), &us, &us, 1, GCOLL_FLOAT64, GCOLL_MAX, NULL));
    return us;
}

/* How many calls fill a batch. Finding out is also the warm-up. The fastest trial counts, since
 * a stall in one would leave the batches too short. */
static long batch_calls(struct workload *w, const char *algorithm)
{
    double budget_us = w->milliseconds * 1e3 / BATCHES, us = batch_time(w, algorithm, 1);

    for (long calls = 1; calls == 1 || us * (double)calls < 2 * budget_us; calls *= 4)
        us = fmin(us, batch_time(w, algorithm, calls));
    return (long)(budget_us / us) + 1;
}

void workload_time(struct workload *workload, const char *const *overrides, int count,
                   struct timing *timings)
{
    long calls[MAX_TURNS];

    for (int i = 0; i < count; i++)
        calls[i] = batch_calls(workload, overrides[i]);
    for (int batch = 0; batch < BATCHES; batch++) {
        for (int turn = 0; turn < count; turn++) {
            /* Every other round runs backwards, so that none always follows the same other. */
            int i = batch % 2 ? count - 1 - turn : turn;

            timings[i].us[batch] = batch_time(workload, overrides[i], calls[i]);
        }
    }
}

void workload_progress(const struct workload *workload)
{
    static int64_t told_ms;

    if (!told_ms)
        told_ms = clock_ms();
    if (clock_ms() - told_ms < PROGRESS_MS || !workload_leads())
        return;
    told_ms = clock_ms();
    fprintf(stderr, "gcoll: measuring %s at %zu bytes\n", operation_name(workload->operation),
            workload_bytes(workload));
}
