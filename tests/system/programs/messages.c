/* messages SCENARIO: send and receive between ranks 0 and 1. */
#include <stdint.h>
#include <sys/resource.h>

#include "gate.h"
#include "scenario.h"

enum {
    MIB = 1 << 20,
    UNTOUCHED = 0xa5
};

static uint8_t pattern_at(size_t seed, size_t index)
{
    return (uint8_t)(seed * 37 + index + (index >> 8) * 3 + (index >> 16) * 5);
}

static uint8_t *patterned(size_t seed, size_t bytes)
{
    uint8_t *data = zeroed(bytes);

    for (size_t i = 0; i < bytes; i++)
        data[i] = pattern_at(seed, i);
    return data;
}

static void pattern_check(const uint8_t *data, size_t seed, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        CHECK(data[i] == pattern_at(seed, i));
}

static void untouched_check(const uint8_t *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        CHECK(data[i] == UNTOUCHED);
}

static void requests_end(gcoll_request **requests, int count)
{
    OK(gcoll_wait_all(requests, count));
    for (int i = 0; i < count; i++)
        OK(gcoll_request_free(requests[i]));
}

/* Message i has tag i % tags. The receives are posted tag by tag, the last tag first, and with
 * `late` only after all the sends have started. */
static void exchange(gcoll_comm *comm, int peer, int count, int tags, size_t (*bytes_of)(int),
                     int late)
{
    gcoll_request **sends = zeroed(sizeof(void *) * 2 * count), **receives = sends + count;
    uint8_t **sent = zeroed(sizeof(void *) * 2 * count), **received = sent + count;
    int posted = 0;

    for (int i = 0; i < count; i++) {
        sent[i] = patterned(i, bytes_of(i));
        received[i] = zeroed(bytes_of(i));
        OK(gcoll_send(comm, sent[i], bytes_of(i), GCOLL_UINT8, peer, i % tags - 1, &sends[i]));
    }
    for (int tag = tags - 1; tag >= 0; tag--)
        for (int i = tag; i < count; i += tags)
            OK(gcoll_recv(comm, received[i], bytes_of(i), GCOLL_UINT8, peer, tag - 1,
                          &receives[posted++]));
    OK(gcoll_start_all(late ? sends : receives, count));
    OK(gcoll_barrier(comm, NULL));
    OK(gcoll_start_all(late ? receives : sends, count));
    requests_end(sends, 2 * count);
    for (int i = 0; i < count; i++) {
        pattern_check(received[i], i, bytes_of(i));
        free(sent[i]);
        free(received[i]);
    }
    free(sent);
    free(sends);
}

/* Either side of each size at which a message takes another path. */
static size_t mixed_bytes(int i)
{
    static const size_t sizes[] = { 9000001, 1, 0, 65537, 88, 89, 1100003, 128, 129, 65536, 32769 };

    return sizes[i % (sizeof(sizes) / sizeof(*sizes))];
}

static size_t small_bytes(int i)
{
    return i % 7 ? i % 200 : 20000;
}

static void order(gcoll_comm *world, int rank)
{
    for (int late = 0; late < 2; late++)
        exchange(world, 1 - rank, 33, 2, mixed_bytes, late);
}

static void thousands(gcoll_comm *world, int rank)
{
    for (int late = 0; late < 2; late++)
        exchange(world, 1 - rank, 6000, 50, small_bytes, late);
}

static void oneself_and_nobody(gcoll_comm *world, int rank)
{
    gcoll_request *request;
    int value = 7, done = 0;

    for (int late = 0; late < 2; late++)
        exchange(world, rank, 11, 2, mixed_bytes, late);
    OK(gcoll_send(world, NULL, 5, GCOLL_INT32, GCOLL_RANK_NONE, 0, NULL));
    OK(gcoll_recv(world, &value, 1, GCOLL_INT32, GCOLL_RANK_NONE, 0, &request));
    OK(gcoll_start(request));
    OK(gcoll_test(request, &done));
    CHECK(done && value == 7);
    OK(gcoll_request_free(request));
    OK(rank ? gcoll_recv(world, NULL, 0, GCOLL_INT32, 0, 0, NULL)
            : gcoll_send(world, NULL, 0, GCOLL_INT32, 1, 0, NULL));
}

static long peak_mib(void)
{
    struct rusage usage;

    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_maxrss >> 10;
}

/* 400 MiB are on their way while the receiver waits for something else. */
static void flood(gcoll_comm *world, int rank)
{
    enum {
        COUNT = 12800,
        BYTES = 32 << 10
    };
    static gcoll_request *sends[COUNT];
    uint8_t *data = patterned(rank, BYTES);
    long before = peak_mib();

    for (int i = 0; i < COUNT && rank == 0; i++) {
        OK(gcoll_send(world, data, BYTES, GCOLL_UINT8, 1, 0, &sends[i]));
        OK(gcoll_start(sends[i]));
    }
    sum_check(world, 1);
    CHECK(rank == 0 || peak_mib() - before < 100);
    for (int i = 0; i < COUNT && rank == 1; i++)
        OK(gcoll_recv(world, data, BYTES, GCOLL_UINT8, 0, 0, NULL));
    if (rank == 0)
        requests_end(sends, COUNT);
    pattern_check(data, 0, BYTES);
    free(data);
}

static void mismatch_try(gcoll_comm *world, size_t sent, gcoll_type type, size_t expected, int late)
{
    int rank = gcoll_rank(world);
    size_t bytes = 4 * (sent + expected);
    uint8_t *data = memset(zeroed(bytes), rank ? UNTOUCHED : 0, bytes);
    gcoll_request *request;
    gcoll_comm *comm;
    char call[64];

    OK(gcoll_comm_split(world, 0, 0, &comm));
    OK(rank ? gcoll_recv(comm, data, expected, GCOLL_INT32, 0, 9, &request)
            : gcoll_send(comm, data, sent, type, 1, 9, &request));
    sum_check(world, 1);
    if (rank != late)
        OK(gcoll_start(request));
    sum_check(world, 2);
    if (rank == late)
        OK(gcoll_start(request));
    int result = gcoll_wait(request);

    /* A send may have ended before the receiver looked at it. */
    if (rank == 0 && result == GCOLL_OK)
        result = gcoll_barrier(comm, NULL);
    CHECK(result == GCOLL_ERR_MISMATCH && strstr(gcoll_last_error(), "tag 9"));
    snprintf(call, sizeof(call), "count %zu, %s", sent, type == GCOLL_INT32 ? "int32" : "float32");
    CHECK(strstr(gcoll_last_error(), call));
    snprintf(call, sizeof(call), "count %zu, int32", expected);
    CHECK(strstr(gcoll_last_error(), call));
    untouched_check(data, rank ? bytes : 0);
    OK(gcoll_request_free(request));
    OK(gcoll_comm_free(comm));
    free(data);
}

static void mismatch(gcoll_comm *world, int rank)
{
    (void)rank;
    for (int late = 0; late < 2; late++) {
        mismatch_try(world, 5, GCOLL_INT32, 4, late);
        mismatch_try(world, 0, GCOLL_INT32, 4, late);
        mismatch_try(world, 4, GCOLL_FLOAT32, 4, late);
        mismatch_try(world, 100000, GCOLL_INT32, 0, late);
        mismatch_try(world, 3000000, GCOLL_INT32, 10, late);
    }
}

/* ThreadSanitizer takes seconds over the longest messages. */
#ifdef __SANITIZE_THREAD__
#define SHRINKING 8
#else
#define SHRINKING 1
#endif

/* The race with the progress thread is the point. */
__attribute__((no_sanitize("thread"))) static int has_begun(const volatile uint8_t *data)
{
    return *data;
}

/* Rank `aborter` aborts once the first bytes of rank 0's message have come to rank 1. */
static void abort_try(gcoll_comm *world, int aborter, size_t bytes)
{
    int rank = gcoll_rank(world), done = 0;
    uint8_t *data = memset(zeroed(bytes), !rank, bytes);
    gcoll_request *request;
    gcoll_comm *comm;

    OK(gcoll_comm_split(world, 0, 0, &comm));
    OK(rank ? gcoll_recv(comm, data, bytes, GCOLL_UINT8, 0, 0, &request)
            : gcoll_send(comm, data, bytes, GCOLL_UINT8, 1, 0, &request));
    OK(gcoll_start(request));
    while (!has_begun(data))
        OK(gcoll_test(request, &done));
    if (aborter == 0)
        OK(rank ? gcoll_send(world, NULL, 0, GCOLL_INT8, 0, 0, NULL)
                : gcoll_recv(world, NULL, 0, GCOLL_INT8, 1, 0, NULL));
    if (rank == aborter)
        OK(gcoll_comm_abort(comm));
    int result = gcoll_wait(request);

    /* A message of one window may have got through whole, and so may any while a thread sends. */
    CHECK(result == GCOLL_ERR_ABORTED ||
          (result == GCOLL_OK && (bytes < 8L * MIB || getenv("GCOLL_PROGRESS"))));
    OK(gcoll_request_free(request));
    OK(gcoll_comm_free(comm));
    /* A library that still read or wrote the buffer would fault, or be seen below. */
    if (rank == 0)
        free(data);
    else
        memset(data, UNTOUCHED, bytes);
    exchange(world, 1 - rank, 4, 1, mixed_bytes, 0);
    if (rank == 1) {
        untouched_check(data, bytes);
        free(data);
    }
}

static void abort_midway(gcoll_comm *world, int rank)
{
    (void)rank;
    for (int aborter = 0; aborter < 2; aborter++) {
        abort_try(world, aborter, 128L * MIB / SHRINKING);
        abort_try(world, aborter, 7L * MIB);
    }
}

/* Messages that a failed communicator never received must not use up the room for later ones. */
static void room_after_aborts(gcoll_comm *world, int rank)
{
    enum {
        BYTES = 60000
    };
    static char data[BYTES];
    gcoll_request *requests[200];

    for (int round = 0; round < 4; round++) {
        gcoll_comm *comm;

        OK(gcoll_comm_split(world, 0, 0, &comm));
        for (int i = 0; i < 200 && rank == 0; i++)
            OK(gcoll_send(comm, data, BYTES, GCOLL_INT8, 1, 0, &requests[i]));
        if (rank == 0)
            OK(gcoll_start_all(requests, 200));
        if (round % 2)
            sum_check(world, 1);
        if (rank == 0)
            OK(gcoll_comm_abort(comm));
        CHECK(gcoll_barrier(comm, NULL) == GCOLL_ERR_ABORTED);
        for (int i = 0; i < 200 && rank == 0; i++) {
            gcoll_wait(requests[i]);
            OK(gcoll_request_free(requests[i]));
        }
        OK(gcoll_comm_free(comm));
    }
    sum_check(world, 2);
    sum_check(world, 3);
    /* Without room, these sends would wait for receives that come only after the sum. */
    for (int i = 0; i < 80 && rank == 0; i++)
        OK(gcoll_send(world, data, BYTES, GCOLL_INT8, 1, 0, NULL));
    sum_check(world, 4);
    for (int i = 0; i < 80 && rank == 1; i++)
        OK(gcoll_recv(world, data, BYTES, GCOLL_INT8, 0, 0, NULL));
}

/* The race with the progress thread is the point. */
__attribute__((no_sanitize("thread"))) static int is_filled(const volatile int32_t *data,
                                                            size_t count)
{
    for (size_t i = 0; i < count; i += 1000)
        if (data[i] != 3)
            return 0;
    return 1;
}

static void unattended(gcoll_comm *world, int rank)
{
    const size_t count = 8L * MIB / SHRINKING;
    int threaded = getenv("GCOLL_PROGRESS") != NULL;
    int32_t *in = zeroed(count * sizeof(*in)), *out = zeroed(count * sizeof(*out));
    gcoll_request *request;

    for (size_t i = 0; i < count; i++)
        in[i] = rank + 1;
    OK(gcoll_allreduce(world, in, out, count, GCOLL_INT32, GCOLL_SUM, &request));
    OK(gcoll_start(request));
    for (int i = 0; i < (threaded ? 2000 : 30) && !is_filled(out, count); i++)
        usleep(10000);
    CHECK(is_filled(out, count) == threaded);
    gate_open(rank ? "looked1" : "looked0");
    gate_await(rank ? "looked0" : "looked1");
    requests_end(&request, 1);
    CHECK(is_filled(out, count));
    free(in);
    free(out);
}

static void over_4_gib(gcoll_comm *world, int rank)
{
    const size_t count = (UINT64_C(1) << 29) + 1001;
    uint64_t *data = zeroed(count * sizeof(*data));

    for (size_t i = 0; i < count; i++)
        data[i] = i * (rank + 1);
    OK(gcoll_allreduce(world, data, data, count, GCOLL_UINT64, GCOLL_SUM, NULL));
    for (size_t i = 0; i < count; i++) {
        CHECK(data[i] == i * 3);
        data[i] = rank ? 0 : ~i;
    }
    OK(rank ? gcoll_recv(world, data, count * 8, GCOLL_UINT8, 0, 0, NULL)
            : gcoll_send(world, data, count * 8, GCOLL_UINT8, 1, 0, NULL));
    for (size_t i = 0; i < count; i++)
        CHECK(data[i] == ~i);
    free(data);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        { "order", order },
        { "thousands", thousands },
        { "oneself-and-nobody", oneself_and_nobody },
        { "flood", flood },
        { "mismatch", mismatch },
        { "abort-midway", abort_midway },
        { "room-after-aborts", room_after_aborts },
        { "unattended", unattended },
        { "over-4-gib", over_4_gib },
        { NULL, NULL },
    };

    return scenario_play(scenarios, argc > 1 ? argv[1] : NULL);
}
