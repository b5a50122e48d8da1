/* Allocates a workload's buffers, runs its collective, checks the result and times it. */
#include "cli/bench/workload.h"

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
    if (workload->on_device) {
        device_buffers_open(workload, sweep->max_bytes);
        return;
    }
    workload->in = aligned_alloc(4096, (sweep->max_bytes + 4095) & ~(size_t)4095);
    workload->out = aligned_alloc(4096, (sweep->max_bytes + 4095) & ~(size_t)4095);
    if (!workload->in || !workload->out)
        cli_fail(EXIT_FAILURE, "no memory for two buffers of %zu bytes; lower --max",
                 sweep->max_bytes);
}

void workload_close(struct workload *workload)
{
    if (workload->on_device)
        return;
    free(workload->in);
    free(workload->out);
}

static int call(const struct workload *w, gcoll_request **request)
{
    void *in = w->gpu ? w->device_in : w->in, *out = w->gpu ? w->device_out : w->out;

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
    default:
        return gcoll_barrier(w->comm, request);
    }
}

const char *workload_use(struct workload *workload, const char *algorithm)
{
    gcoll_request *request;

    require(gcoll_private_force(workload->comm, algorithm));
    require(call(workload, &request));
    const char *chosen = gcoll_private_chosen(request);

    require(gcoll_request_free(request));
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

static int output_value(const struct workload *w, size_t index)
{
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
    return w->count * (w->operation >= COLLECTIVE_ALLGATHER && w->operation <= COLLECTIVE_GATHER
                           ? gcoll_size(w->comm)
                           : 1);
}

long workload_check(struct workload *w)
{
    size_t width = type_bytes(w->type);
    int64_t wrong = 0;

    for (size_t i = 0; i < workload_bytes(w) / width; i++)
        element_store(w->type, w->in, i, input_value(w, gcoll_rank(w->comm), i));
    memset(w->out, 0, workload_bytes(w));
    device_copy(w, w->device_in, w->in);
    device_copy(w, w->device_out, w->out);
    require(call(w, NULL));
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

static double calls_time(const struct workload *w, gcoll_request *request, long calls)
{
    require(gcoll_barrier(world(), NULL));
    int64_t began_ns = clock_ns();

    for (long i = 0; i < calls; i++) {
        require(request ? gcoll_start(request) : call(w, NULL));
        if (request)
            require(gcoll_wait(request));
    }
    device_finish(w);
    double us = (double)(clock_ns() - began_ns) / 1e3 / (double)calls;

    require(gcoll_allreduce(world(), &us, &us, 1, GCOLL_FLOAT64, GCOLL_MAX, NULL));
    return us;
}

/* The shorter runs before the last are its warm-up. */
double workload_time(struct workload *workload)
{
    gcoll_request *request = NULL;
    double budget_us = workload->milliseconds * 1e3, us;
    long calls = 1;

    if (workload->prepared)
        require(call(workload, &request));
    while ((us = calls_time(workload, request, calls)) * (double)calls < budget_us / 8)
        calls *= 4;
    us = calls_time(workload, request, (long)(budget_us / us) + 2);
    require(gcoll_request_free(request));
    return us;
}

void workload_progress(const struct workload *workload)
{
    static int64_t told_ms;

    if (!told_ms)
        told_ms = clock_ms();
    if (clock_ms() - told_ms < PROGRESS_MS || !workload_leads())
        return;
    told_ms = clock_ms();
    fprintf(stderr, "gcoll: measuring %s at %zu bytes\n", collective_name(workload->operation),
            workload_bytes(workload));
}
