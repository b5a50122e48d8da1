/* Mistakes and failures with device buffers, for the doubles. Each scenario prints what its ranks
 * were told. */
#include <dlfcn.h>
#include <gcoll_nccl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "tests/gpu/device.h"
#include "tests/gpu/doubles/gpu.h"

enum {
    COUNT = 100000,
    BYTES = COUNT * sizeof(int32_t),
    MAX_RANKS_TRIED = 8
};

static gcoll_comm *world;
static int rank, size;
static struct mirror a, b;

static void tell(int result)
{
    printf("%d: %d %s\n", rank, result, result ? gcoll_last_error() : "");
    fflush(stdout);
}

static void *double_named(const char *name)
{
    void *symbol = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name);

    CHECK(symbol);
    return symbol;
}

static void *allocate(enum double_kind kind)
{
    return ((__typeof__(&double_allocate))double_named("double_allocate"))(BYTES, kind);
}

/* Without a call to gcoll. */
static void live_comms_await(int count)
{
    const _Atomic int *live = dlsym(nccl_load(), "double_live_comms");

    while (live && *live != count)
        usleep(1000);
}

static int sum(gcoll_comm *comm, void *in, void *out, gcoll_request **request)
{
    return gcoll_allreduce(comm, in, out, COUNT, GCOLL_INT32, GCOLL_SUM, request);
}

static void ones_upload(struct mirror buffer)
{
    for (int i = 0; i < COUNT; i++)
        ((int32_t *)buffer.host)[i] = 1;
    mirror_upload(buffer, BYTES);
}

static void sums_check(struct mirror buffer, int expected)
{
    mirror_download(buffer, BYTES);
    GPU(driver->stream_finish(stream));
    for (int i = 0; i < COUNT; i++)
        CHECK(((int32_t *)buffer.host)[i] == expected);
}

static void sum_check(void)
{
    ones_upload(a);
    OK(sum(world, a.device, b.device, NULL));
    sums_check(b, size);
}

/* On NCCL a call returns once it is queued. The stream must still end, and the next call tell. */
static void outcome_tell(int result)
{
    GPU(driver->stream_finish(stream));
    for (int i = 0; i < 500 && result == GCOLL_OK; i++) {
        usleep(10000);
        result = gcoll_send(world, NULL, 0, GCOLL_INT8, GCOLL_RANK_NONE, 0, NULL);
    }
    tell(result);
}

/* Only one rank errs, so the sum afterwards shows that the calls took no number. */
static void rejections(void)
{
    int *current = double_named("double_current"), own = *current;

    *current = own + 1;
    void *elsewhere = allocate(DOUBLE_DEVICE);

    *current = own;
    if (rank == 0) {
        tell(sum(world, a.host, b.device, NULL));
        tell(sum(world, a.device, b.host, NULL));
        tell(sum(world, a.device, elsewhere, NULL));
        tell(sum(world, a.device + 1, b.device, NULL));
    }
    sum_check();
}

static void host_first(void)
{
    outcome_tell(rank == 1 ? sum(world, a.host, b.host, NULL)
                           : sum(world, a.device, b.device, NULL));
}

static void host_later(void)
{
    sum_check();
    OK(gcoll_barrier(world, NULL));
    host_first();
}

static void counts(void)
{
    sum_check();
    OK(gcoll_barrier(world, NULL));
    outcome_tell(
        gcoll_allreduce(world, a.device, b.device, COUNT - rank, GCOLL_INT32, GCOLL_SUM, NULL));
}

static void block_send(size_t odd_count)
{
    size_t sent[MAX_RANKS_TRIED], expected[MAX_RANKS_TRIED], offsets[MAX_RANKS_TRIED];

    for (int peer = 0; peer < size; peer++) {
        expected[peer] = 5;
        sent[peer] = rank == 0 && peer == size - 1 ? odd_count : 5;
        offsets[peer] = 5 * peer;
    }
    int result = gcoll_alltoallv(world, a.device, sent, offsets, b.device, expected, offsets,
                                 GCOLL_INT32, NULL);

    /* Only the receiver finds out, and the others may be done by then. */
    while (result == GCOLL_OK)
        result = gcoll_barrier(world, NULL);
    tell(result);
}

static void block_counts(void)
{
    block_send(4);
}

static void empty_block(void)
{
    block_send(0);
}

/* NCCL would finish this, with a wrong result on every rank. */
static void operations(void)
{
    gcoll_request *request;

    sum_check();
    OK(gcoll_barrier(comm_named("node"), NULL));
    int result = gcoll_allreduce(world, a.device, b.device, 8, GCOLL_INT32,
                                 rank ? GCOLL_SUM : GCOLL_MAX, &request);

    result = result ? result : gcoll_start(request);
    tell(result ? result : gcoll_wait(request));
}

/* In bfloat16, 256 + 1 is 256. The buffers are too long for one segment of partial results. */
static void halves(void)
{
    const size_t count = 12 << 20;
    const uint16_t one = 0x3f80, large = 0x4380, sum_of_three = 0x4381;
    struct mirror data = mirror_make(3 * count * sizeof(one));
    uint16_t *values = (uint16_t *)data.host;

    CHECK(size == 3);
    for (size_t i = 0; i < 3 * count; i++)
        values[i] = i % 5 == (size_t)rank ? large : one;
    mirror_upload(data, 3 * count * sizeof(one));
    tell(gcoll_reduce_scatter(world, data.device, data.device, count, GCOLL_BFLOAT16, GCOLL_SUM,
                              NULL));
    mirror_download(data, 3 * count * sizeof(one));
    GPU(driver->stream_finish(stream));
    for (size_t i = rank * count; i < (rank + 1) * count; i++)
        CHECK(values[i] == (i % 5 < 3 ? sum_of_three : 0x4040));
}

/* Rank 0 has nothing, and says so with NULL. */
static void idle_rank(void)
{
    size_t blocks[MAX_RANKS_TRIED], offsets[MAX_RANKS_TRIED];

    for (int peer = 0; peer < size; peer++) {
        blocks[peer] = rank && peer ? COUNT / (size - 1) : 0;
        offsets[peer] = (peer - 1) * blocks[peer];
    }
    ones_upload(a);
    tell(gcoll_alltoallv(world, rank ? a.device : NULL, blocks, offsets, rank ? b.device : NULL,
                         blocks, offsets, GCOLL_INT32, NULL));
    sums_check(rank ? b : a, 1);
}

static void order(void)
{
    gcoll_request *requests[2];

    ones_upload(a);
    ones_upload(b);
    OK(sum(world, a.device, a.device, &requests[rank]));
    OK(sum(world, b.device, b.device, &requests[1 - rank]));
    int result = gcoll_start_all(requests, 2);

    result = result ? result : gcoll_wait_all(requests, 2);
    tell(result);
    if (result == GCOLL_OK)
        sums_check(b, size);
}

static void ending(bool killed)
{
    sum_check();
    OK(gcoll_barrier(world, NULL));
    if (rank == 1 && killed)
        raise(SIGKILL);
    if (rank != 1)
        outcome_tell(sum(world, a.device, b.device, NULL));
}

static void death(void)
{
    ending(true);
}

static void desertion(void)
{
    ending(false);
}

/* The survivor's call waits inside NCCL, for a peer that it has yet to connect. */
static void death_unconnected(void)
{
    sum_check();
    OK(gcoll_barrier(world, NULL));
    if (rank == 1)
        raise(SIGKILL);
    outcome_tell(gcoll_alltoall(world, a.device, b.device, 1, GCOLL_INT32, NULL));
}

static void stream_block(void *nothing)
{
    (void)nothing;
    for (;;)
        pause();
}

/* Rank 1 fails after the ranks have agreed on its call, so only NCCL still waits for it. */
static void failure_queued(void)
{
    sum_check();
    if (rank == 1)
        ((__typeof__(&double_queue))double_named("double_queue"))(stream, stream_block, NULL);
    int result = sum(world, a.device, b.device, NULL);

    OK(gcoll_barrier(comm_named("node"), NULL));
    if (rank == 1)
        _exit(3);
    outcome_tell(result);
}

static int average(void)
{
    return gcoll_allreduce(world, a.device, b.device, COUNT, GCOLL_INT32, GCOLL_AVG, NULL);
}

/* Rank 0 fills its stream while rank 1 stays away. */
static void flood(void)
{
    int result = GCOLL_OK;

    sum_check();
    while (rank == 0 && result == GCOLL_OK)
        result = average();
    if (rank == 0)
        outcome_tell(result);
    OK(gcoll_barrier(comm_named("node"), NULL));
}

static void *lock_pass(void *comm)
{
    OK(gcoll_send(comm, NULL, 0, GCOLL_INT8, GCOLL_RANK_NONE, 0, NULL));
    return NULL;
}

static gcoll_comm *bystander;
static _Atomic int launches;

static void lock_probe(void *target)
{
    struct timespec limit = { time(NULL) + 20, 0 };
    pthread_t thread;

    if (target != stream)
        return;
    launches++;
    CHECK(pthread_create(&thread, NULL, lock_pass, bystander) == 0);
    CHECK(pthread_timedjoin_np(thread, NULL, &limit) == 0);
}

/* Any call that puts work on the program's stream may wait, so others must get the lock. */
static void launch_unlocked(void)
{
    bystander = comm_named("node");
    *(__typeof__(&double_queue_hook))double_named("double_queue_hook") = lock_probe;
    OK(average());
    OK(gcoll_allreduce(world, a.device, b.device, COUNT, GCOLL_INT32, GCOLL_BOR, NULL));
    OK(gcoll_alltoall(world, a.device, b.device, 1, GCOLL_INT32, NULL));
    OK(gcoll_alltoall(world, a.device, b.device, COUNT / size, GCOLL_INT32, NULL));
    GPU(driver->stream_finish(stream));
    tell(launches < 5);
    OK(gcoll_barrier(world, NULL));
}

/* The process's only NCCL communicator is destroyed before the next is built. */
static void rebuild(void)
{
    gcoll_comm *copy;

    OK(gcoll_comm_split(world, 0, 0, &copy));
    OK(gcoll_comm_set_stream(copy, stream));
    OK(sum(copy, a.device, b.device, NULL));
    GPU(driver->stream_finish(stream));
    OK(gcoll_comm_free(copy));
    live_comms_await(0);
    tell(sum(world, a.device, b.device, NULL));
    GPU(driver->stream_finish(stream));
    OK(gcoll_barrier(comm_named("node"), NULL));
}

/* Rank 1 stays away, and alive. */
static void absence(void)
{
    sum_check();
    if (rank != 1)
        outcome_tell(sum(world, a.device, b.device, NULL));
    OK(gcoll_barrier(comm_named("node"), NULL));
}

/* The same while rank 0 waits for its stream, and not for the request that it has started. */
static void absence_unattended(void)
{
    gcoll_request *request;

    sum_check();
    OK(sum(world, a.device, b.device, &request));
    if (rank != 1)
        outcome_tell(gcoll_start(request));
    OK(gcoll_barrier(comm_named("node"), NULL));
}

/* The staged engine's streams wait behind a kernel of NCCL, which only the abort ends. */
static void one_queue(void)
{
    gcoll_request *request;
    void *other;
    int done;

    sum_check();
    if (rank == 0) {
        OK(sum(world, a.device, b.device, NULL));
        GPU(driver->stream_create(&other));
        OK(gcoll_comm_set_stream(world, other));
        OK(gcoll_send(world, a.device, COUNT, GCOLL_INT32, 1, 0, &request));
        OK(gcoll_start(request));
        for (int i = 0; i < 100; i++, usleep(2000))
            OK(gcoll_test(request, &done));
        *(void **)double_named("double_queue_ahead") = stream;
        OK(gcoll_comm_abort(world));
        tell(gcoll_wait(request));
    }
    OK(gcoll_barrier(comm_named("node"), NULL));
}

/* The root exits without waiting for its stream. */
static void hasty_exit(void)
{
    sum_check();
    if (rank == 0)
        ones_upload(b);
    else
        usleep(300000);
    tell(gcoll_broadcast(world, b.device, COUNT, GCOLL_INT32, 0, NULL));
    if (rank > 0)
        sums_check(b, 1);
}

/* What the other scenarios rest on. The kernel reports the fault that the program would get. */
static void strictness(void)
{
    int ends[2], seen = 0;

    CHECK(pipe(ends) == 0 && write(ends[1], a.device, 1) < 0 && write(ends[1], a.host, 1) == 1);
    for (int i = 0; i < 10; i++) {
        ones_upload(a);
        GPU(driver->stream_finish(stream));
        a.host[0] = 0;
        mirror_download(a, BYTES);
        usleep(1000);
        seen += a.host[0];
        GPU(driver->stream_finish(stream));
        CHECK(a.host[0] == 1);
    }
    tell(seen == 10);
}

static void plain(void)
{
    outcome_tell(sum(world, a.device, b.device, NULL));
}

/* Rank 0 is in a host call that rank 1 makes only after its device request has ended. */
static void background(void)
{
    gcoll_request *request;

    ones_upload(a);
    OK(sum(world, a.device, b.device, &request));
    OK(gcoll_start(request));
    if (rank == 1)
        OK(gcoll_wait(request));
    OK(gcoll_barrier(comm_named("node"), NULL));
    tell(gcoll_wait(request));
    sums_check(b, size);
    OK(gcoll_request_free(request));
}

/* Many calls with no wait between them, on a communicator that is freed at once. */
static void queued(void)
{
    gcoll_comm *copy;

    OK(gcoll_comm_split(world, 0, 0, &copy));
    OK(gcoll_comm_set_stream(copy, stream));
    ones_upload(a);
    for (int i = 0; i < 10; i++) {
        OK(sum(copy, a.device, b.device, NULL));
        OK(gcoll_allreduce(copy, b.device, a.device, COUNT, GCOLL_INT32, GCOLL_BOR, NULL));
    }
    OK(gcoll_comm_free(copy));
    sums_check(a, 1 << 10);
    live_comms_await(0);
    tell(gcoll_barrier(world, NULL));
}

/* The program exits while its last call is queued on a communicator that it has freed. */
static void hasty_free(void)
{
    gcoll_comm *copy;

    OK(gcoll_comm_split(world, 0, 0, &copy));
    OK(gcoll_comm_set_stream(copy, stream));
    OK(sum(copy, a.device, b.device, NULL));
    tell(gcoll_comm_free(copy));
}

static void not_a_number(void)
{
    float *values = (float *)a.host;

    values[0] = rank ? __builtin_nanf("") : 1;
    mirror_upload(a, sizeof(float));
    tell(gcoll_allreduce(world, a.device, a.device, 1, GCOLL_FLOAT32, GCOLL_MAX, NULL));
    mirror_download(a, sizeof(float));
    GPU(driver->stream_finish(stream));
    CHECK(__builtin_isnan(values[0]));
}

static void capture(void)
{
    bool *capturing = ((__typeof__(&double_capturing))double_named("double_capturing"))(stream);
    gcoll_request *request;

    sum_check();
    OK(sum(world, a.device, b.device, &request));
    *capturing = true;
    CHECK(gcoll_start(request) == GCOLL_ERR_STATE);
    CHECK(gcoll_alltoall(world, a.device, b.device, 1, GCOLL_INT32, NULL) == GCOLL_ERR_STATE);
    int result = sum(world, a.device, a.device, NULL);

    CHECK(gcoll_allreduce(world, a.device, a.device, COUNT, GCOLL_INT32, GCOLL_AVG, NULL) ==
          result);
    *capturing = false;
    tell(result);
    sums_check(a, result ? 1 : size);
    OK(gcoll_request_free(request));
}

/* The driver comes after the first calls, and nothing tells gcoll of it. */
static void late_driver(void)
{
    int32_t *values = zeroed(BYTES);

    OK(sum(world, values, values, NULL));
    CHECK(!dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD));
    int (*copy)(void *, const void *, size_t, int) = double_named("cudaMemcpy");

    OK(sum(world, values, values, NULL));
    ((int (*)(int))double_named("cudaSetDevice"))(0);
    int32_t *memory = allocate(DOUBLE_DEVICE), *managed = allocate(DOUBLE_MANAGED);

    values[COUNT - 1] = managed[COUNT - 1] = 1;
    copy(memory, values, BYTES, 1);
    tell(sum(world, memory, memory, NULL));
    copy(values, memory, BYTES, 2);
    CHECK(values[COUNT - 1] == size);
    /* Without a stream, managed memory is the host's. */
    OK(sum(world, managed, values, NULL));
    CHECK(values[COUNT - 1] == size);
    OK(gcoll_comm_set_stream(world, NULL));
    CHECK(sum(world, managed, values, NULL) == GCOLL_ERR_ARGUMENT);
    free(values);
}

static void host_only(void)
{
    int32_t *values = zeroed(BYTES);

    tell(sum(world, values, values, NULL));
    free(values);
}

static void get(void)
{
    struct ncclComm *nccl;

    tell(gcoll_nccl_get("world", &nccl));
    OK(gcoll_barrier(world, NULL));
}

static void get_again(void)
{
    get();
    unsetenv("DOUBLE_FAIL");
    get();
}

/* The communicators are built while the program does something else. */
static void get_late(void)
{
    struct ncclComm *nccl;

    live_comms_await(2);
    OK(gcoll_nccl_get("tp", &nccl));
    get();
    live_comms_await(2);
}

static void builder_await(void)
{
    const _Atomic int *builders = dlsym(nccl_load(), "double_builders");

    while (*builders == 0)
        usleep(1000);
}

/* Rank 0 exits while its thread is inside NCCL. The others still get that communicator. */
static void exit_in_build(void)
{
    if (rank == 0) {
        builder_await();
        return;
    }
    struct ncclComm *nccl;

    tell(gcoll_nccl_get("node", &nccl));
}

/* By then the thread waits for the other ranks. */
static void exit_soon(void)
{
    usleep(200000);
    tell(GCOLL_OK);
}

/* The world has an NCCL communicator to split, but only one half of it asks for its own. */
static void get_part(void)
{
    struct ncclComm *nccl;

    OK(gcoll_nccl_get("world", &nccl));
    if (rank < size / 2)
        tell(gcoll_nccl_get("tp", &nccl));
    OK(gcoll_barrier(world, NULL));
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
        bool bare;
    } scenarios[] = {
        { "rejections", rejections, false },
        { "host-first", host_first, false },
        { "host-later", host_later, false },
        { "counts", counts, false },
        { "block-counts", block_counts, false },
        { "empty-block", empty_block, false },
        { "operations", operations, false },
        { "halves", halves, false },
        { "idle-rank", idle_rank, false },
        { "order", order, false },
        { "death", death, false },
        { "desertion", desertion, false },
        { "death-unconnected", death_unconnected, false },
        { "failure-queued", failure_queued, false },
        { "flood", flood, false },
        { "launch-unlocked", launch_unlocked, false },
        { "rebuild", rebuild, false },
        { "host-only", host_only, true },
        { "absence", absence, false },
        { "one-queue", one_queue, false },
        { "absence-unattended", absence_unattended, false },
        { "hasty-exit", hasty_exit, false },
        { "hasty-free", hasty_free, false },
        { "strictness", strictness, false },
        { "plain", plain, false },
        { "background", background, false },
        { "queued", queued, false },
        { "not-a-number", not_a_number, false },
        { "capture", capture, false },
        { "late-driver", late_driver, true },
        { "get", get, true },
        { "get-again", get_again, true },
        { "get-late", get_late, true },
        { "get-part", get_part, true },
        { "exit-in-build", exit_in_build, true },
        { "exit-soon", exit_soon, true },
    };

    CHECK(argc >= 2);
    if (argc > 2)
        CHECK(dlopen(argv[2], RTLD_LAZY));
    world = comm_named("world");
    rank = gcoll_rank(world);
    size = gcoll_size(world);
    for (size_t i = 0; i < sizeof(scenarios) / sizeof(scenarios[0]); i++) {
        if (strcmp(argv[1], scenarios[i].name) != 0)
            continue;
        if (!scenarios[i].bare) {
            device_open();
            a = mirror_make(BYTES + 8);
            b = mirror_make(BYTES + 8);
            OK(gcoll_comm_set_stream(world, stream));
        }
        scenarios[i].run();
        return EXIT_SUCCESS;
    }
    return EXIT_FAILURE;
}
