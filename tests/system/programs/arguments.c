/* arguments SCENARIO: calls that are wrong, unusual, or not the same on all of four ranks. */
#include <limits.h>
#include <stdint.h>
#include <unistd.h>

#include "scenario.h"

enum {
    RANKS = 4,
    MAX_COUNT = 1 << 20
};

#define REJECTED(call, advice)                                                                     \
    CHECK((call) == GCOLL_ERR_ARGUMENT && strstr(gcoll_last_error(), advice))

static const size_t ones[RANKS] = { 1, 1, 1, 1 }, steps[RANKS] = { 0, 1, 2, 3 };
static int32_t in[RANKS * MAX_COUNT], out[RANKS * MAX_COUNT];

static void bad_values(gcoll_comm *world, int rank)
{
    const size_t negative[RANKS] = { 1, 1, SIZE_MAX, 1 };

    if (rank == 1) {
        REJECTED(gcoll_barrier(NULL, NULL), "communicator is NULL");
        REJECTED(gcoll_allreduce(world, NULL, out, 1, GCOLL_INT32, GCOLL_SUM, NULL), "input");
        REJECTED(gcoll_gather(world, in, NULL, 1, GCOLL_INT32, rank, NULL), "16 bytes");
        REJECTED(gcoll_recv(world, NULL, 1, GCOLL_INT32, 0, 0, NULL), "NULL");
        REJECTED(gcoll_allgatherv(world, in, out, NULL, steps, GCOLL_INT32, NULL), "4 entries");
        REJECTED(gcoll_scatter(world, in, out, 1, GCOLL_INT32, -1, NULL), "0 to 3");
        REJECTED(gcoll_send(world, in, 1, GCOLL_INT32, -2, 0, NULL), "peer -2");
        REJECTED(gcoll_send(world, in, 1, (gcoll_type)10, 0, 0, NULL), "no type");
        REJECTED(gcoll_allreduce(world, in, out, 1, GCOLL_INT8, (gcoll_op)-1, NULL), "operation");
        REJECTED(gcoll_reduce(world, in, out, 1, GCOLL_BFLOAT16, GCOLL_BOR, 0, NULL), "bitwise");
        REJECTED(gcoll_broadcast(world, in, SIZE_MAX, GCOLL_INT8, 0, NULL), "negative");
        REJECTED(gcoll_alltoall(world, in, out, SIZE_MAX / 16 + 1, GCOLL_INT32, NULL), "negative");
        REJECTED(gcoll_allgatherv(world, in, out, negative, steps, GCOLL_INT32, NULL), "negative");
        REJECTED(gcoll_allgatherv(world, in, out, ones, negative, GCOLL_INT32, NULL), "negative");
    }
    sum_check(world, 1);
}

static void overlaps(gcoll_comm *world, int rank)
{
    const size_t evens[RANKS] = { 0, 2, 4, 6 }, repeated[RANKS] = { 2, 0, 1, 2 };
    const gcoll_type type = GCOLL_INT32;

    if (rank == 1) {
        REJECTED(gcoll_allreduce(world, in, in + 7, 8, type, GCOLL_SUM, NULL), "overlap");
        REJECTED(gcoll_allgather(world, in + 2, in, 1, type, NULL), "overlap");
        REJECTED(gcoll_allgatherv(world, in + 2, in, ones, steps, type, NULL), "overlap");
        REJECTED(gcoll_allgatherv(world, in, out, ones, repeated, type, NULL), "overlap");
        REJECTED(gcoll_alltoallv(world, in, ones, steps, in + 3, ones, steps, type, NULL),
                 "overlap");
        REJECTED(gcoll_alltoallv(world, in, ones, steps, out, ones, repeated, type, NULL),
                 "overlap");
        REJECTED(gcoll_alltoallv(world, in, ones, steps, in, ones, evens, type, NULL), "in place");
    }
    /* Blocks may alternate within one array, and one input block may go to several ranks. */
    for (int i = 0; i < RANKS; i++)
        in[evens[i]] = 10 * rank + i;
    OK(gcoll_alltoallv(world, in, ones, evens, in + 1, ones, evens, type, NULL));
    for (int i = 0; i < RANKS; i++)
        CHECK(in[evens[i] + 1] == 10 * i + rank);
    OK(gcoll_alltoallv(world, in, ones, (size_t[RANKS]){ 0 }, out, ones, (size_t[]){ 3, 2, 1, 0 },
                       type, NULL));
    for (int i = 0; i < RANKS; i++)
        CHECK(out[3 - i] == 10 * i);
}

static void own_address(gcoll_comm *world, int rank)
{
    for (size_t count = 3; count < MAX_COUNT; count *= 300) {
        int32_t *own = in + rank * count;

        own[count - 1] = rank + 1;
        OK(gcoll_allgather(world, own, in, count, GCOLL_INT32, NULL));
        OK(gcoll_reduce_scatter(world, in, own, count, GCOLL_INT32, GCOLL_SUM, NULL));
        CHECK(own[count - 1] == RANKS * (rank + 1));
        OK(gcoll_gather(world, own, in, count, GCOLL_INT32, 2, NULL));
        for (int i = 0; i < RANKS && rank == 2; i++)
            in[(i + 1) * count - 1]++;
        OK(gcoll_scatter(world, in, own, count, GCOLL_INT32, 2, NULL));
        CHECK(own[count - 1] == RANKS * (rank + 1) + 1);
    }
    in[rank] = rank + 5;
    OK(gcoll_allgatherv(world, in + rank, in, ones, steps, GCOLL_INT32, NULL));
    for (int i = 0; i < RANKS; i++)
        CHECK(in[i] == i + 5);
}

static void active_requests(gcoll_comm *world, int rank)
{
    gcoll_request *first, *second;

    in[0] = rank;
    OK(gcoll_allreduce(world, in, out, 1, GCOLL_INT32, GCOLL_SUM, &first));
    OK(gcoll_barrier(world, &second));
    OK(gcoll_wait(first));
    CHECK(gcoll_start_all((gcoll_request *[]){ first, first }, 2) == GCOLL_ERR_STATE);
    REJECTED(gcoll_start_all((gcoll_request *[]){ first, NULL }, 2), "NULL");
    REJECTED(gcoll_wait_all(&first, -1), "0 or more");
    OK(gcoll_start(first));
    CHECK(gcoll_start(first) == GCOLL_ERR_STATE);
    CHECK(gcoll_start_all((gcoll_request *[]){ second, first }, 2) == GCOLL_ERR_STATE);
    OK(gcoll_request_free(second));
    OK(gcoll_wait(first));
    CHECK(out[0] == 6);
    OK(gcoll_request_free(first));
}

static void split(gcoll_comm *world, int rank)
{
    const int keys[RANKS] = { INT_MAX, 0, INT_MIN, INT_MIN };
    gcoll_comm *comm = world;

    OK(gcoll_comm_split(world, rank == 1 ? -7 : INT_MAX, keys[rank], &comm));
    CHECK((comm == NULL) == (rank == 1));
    if (comm) {
        CHECK(gcoll_size(comm) == 3 && gcoll_world_rank(comm, 0) == 2);
        CHECK(gcoll_world_rank(comm, 1) == 3 && gcoll_world_rank(comm, 2) == 0);
        sum_check(comm, 2);
    }
    OK(gcoll_comm_free(comm));
    sum_check(world, 3);
}

static void create(gcoll_comm *world, int rank)
{
    gcoll_request *requests[2];
    gcoll_comm *comms[2];

    REJECTED(gcoll_comm_create(world, NULL, 1, comms), "NULL");
    REJECTED(gcoll_comm_create(world, &rank, 0, comms), "not listed");
    REJECTED(gcoll_comm_create(world, &rank, -1, comms), "not listed");
    REJECTED(gcoll_comm_create(world, (int[]){ rank, rank }, 2, comms), "twice");
    REJECTED(gcoll_comm_create(world, (int[]){ rank, RANKS }, 2, comms), "0 to 3");
    REJECTED(gcoll_comm_create(world, (int[]){ rank ^ 1 }, 1, comms), "members only");
    if (rank == 0 || rank == 3) {
        for (int i = 0; i < 2; i++) {
            in[i] = i + 1;
            OK(gcoll_comm_create(world, (int[]){ 3, 0 }, 2, &comms[i]));
            CHECK(gcoll_rank(comms[i]) == !rank);
            OK(gcoll_allreduce(comms[i], in + i, out + i, 1, GCOLL_INT32, GCOLL_SUM, &requests[i]));
        }
        /* In opposite orders, which would cross the sums if the two were one communicator. */
        OK(gcoll_start(requests[!rank]));
        OK(gcoll_start(requests[!!rank]));
        OK(gcoll_wait_all(requests, 2));
        CHECK(out[0] == 2 && out[1] == 4);
        for (int i = 0; i < 2; i++) {
            OK(gcoll_request_free(requests[i]));
            OK(gcoll_comm_free(comms[i]));
        }
    }
    sum_check(world, 4);
}

static gcoll_comm *copy_of(gcoll_comm *world)
{
    gcoll_comm *comm;

    OK(gcoll_comm_split(world, 0, 0, &comm));
    sum_check(world, 1);
    return comm;
}

/* A rank whose own part went well learns of the failure in its next call. */
static void mismatch_check(gcoll_comm *comm, int result, const char *one, const char *other)
{
    if (result == GCOLL_OK)
        result = gcoll_recv(comm, NULL, 0, GCOLL_INT8, gcoll_rank(comm), 0, NULL);
    CHECK(result == GCOLL_ERR_MISMATCH);
    CHECK(strstr(gcoll_last_error(), one) && strstr(gcoll_last_error(), other));
    OK(gcoll_comm_free(comm));
}

static void other_collective(gcoll_comm *world, int rank)
{
    for (size_t count = 1; count <= MAX_COUNT; count *= MAX_COUNT) {
        gcoll_comm *comm = copy_of(world);
        int result = rank == 3
                         ? gcoll_allgather(comm, in, out, count, GCOLL_INT32, NULL)
                         : gcoll_allreduce(comm, in, out, count, GCOLL_INT32, GCOLL_SUM, NULL);

        CHECK(result != GCOLL_OK);
        mismatch_check(comm, result, "allgather(", "allreduce(");
    }
}

static void other_count(gcoll_comm *world, int rank)
{
    const size_t counts[] = { 0, 7, MAX_COUNT };

    for (int i = 0; i < 3; i++) {
        gcoll_comm *comm = copy_of(world);
        int result =
            gcoll_allreduce(comm, in, out, rank == 2 ? counts[i] : 8, GCOLL_INT32, GCOLL_SUM, NULL);

        CHECK(result != GCOLL_OK);
        mismatch_check(comm, result, "count 8,", "rank 2");
    }
}

static void other_root(gcoll_comm *world, int rank)
{
    gcoll_comm *comm = copy_of(world);

    mismatch_check(comm, gcoll_reduce(comm, in, out, 1, GCOLL_INT32, GCOLL_SUM, rank == 3, NULL),
                   "root 0", "root 1");
    /* Everybody takes itself for the root, so nobody receives. */
    comm = copy_of(world);
    mismatch_check(comm, gcoll_broadcast(comm, in, 1, GCOLL_INT32, rank, NULL), "broadcast",
                   "root");
    /* Nobody takes itself for the root, so nobody sends. */
    comm = copy_of(world);
    mismatch_check(comm, gcoll_broadcast(comm, in, 1, GCOLL_INT32, rank == 0, NULL), "root 0",
                   "root 1");
}

/* Rank 0 sends rank 3 another count than it expects, also by a whole number of segments. */
static void other_block(gcoll_comm *world, int rank)
{
    const size_t pairs[][2] = {
        { 0, 4 },        { 4, 0 },       { 5, 4 }, { 1 << 18, 1 << 19 }, { 1 << 19, 1 << 18 },
        { 64, 1 << 18 }, { 1 << 18, 64 }
    };
    const size_t offsets[RANKS] = { 0, MAX_COUNT, 2L * MAX_COUNT, 3L * MAX_COUNT };

    for (size_t i = 0; i < sizeof(pairs) / sizeof(*pairs); i++) {
        size_t sent[RANKS] = { 1, 1, 1, rank == 0 ? pairs[i][0] : 1 };
        size_t expected[RANKS] = { rank == 3 ? pairs[i][1] : 1, 1, 1, 1 };
        gcoll_comm *comm = copy_of(world);

        out[expected[0]] = -1;
        int result =
            gcoll_alltoallv(comm, in, sent, offsets, out, expected, offsets, GCOLL_INT32, NULL);

        CHECK(out[expected[0]] == -1 && (rank != 3 || result != GCOLL_OK));
        mismatch_check(comm, result, "alltoallv", "disagree");
    }
}

/* Rank 0 has gone on to its next exchange, in which it has something for rank 3. */
static void block_left_out(gcoll_comm *world, int rank)
{
    const size_t sent[RANKS] = { 1, 1, 1, rank != 0 };
    gcoll_comm *comm = copy_of(world);
    int result = gcoll_alltoallv(comm, in, sent, steps, out, ones, steps, GCOLL_INT32, NULL);

    if (result == GCOLL_OK)
        result = gcoll_alltoallv(comm, in, ones, steps, out, ones, steps, GCOLL_INT32, NULL);
    CHECK(result != GCOLL_OK);
    mismatch_check(comm, result, "sends 0 elements to rank 3", "which expects 1");
}

/* The same blocks are rightly empty, and a late rank makes the others ask. */
static void sparse_and_late(gcoll_comm *world, int rank)
{
    size_t sent[RANKS], expected[RANKS];

    for (int turn = 0; turn < 2; turn++) {
        for (int peer = 0; peer < RANKS; peer++) {
            sent[peer] = (peer > rank) == turn;
            expected[peer] = (rank > peer) == turn;
        }
        if (rank == 1 && turn == 1)
            usleep(700000);
        OK(gcoll_alltoallv(world, in, sent, steps, out, expected, steps, GCOLL_INT32, NULL));
    }
    sum_check(world, 1);
}

/* Nobody receives. Only rank 0 may return before it knows. */
static void all_roots(gcoll_comm *world, int rank)
{
    gcoll_comm *comm = copy_of(world);
    int value = rank, result = gcoll_broadcast(comm, &value, 1, GCOLL_INT32, rank, NULL);

    CHECK(value == rank && (rank == 0 || result != GCOLL_OK));
    mismatch_check(comm, result, "called broadcast(count 1, int32, root", "), but rank");
    CHECK(strstr(strstr(gcoll_last_error(), "), but rank"), "called broadcast("));
}

/* The largest count and the total are the same on all ranks. */
static void swapped_counts(gcoll_comm *world, int rank)
{
    const size_t counts[RANKS] = { 2, 2, rank ? 1 : 3, rank ? 3 : 1 },
                 offsets[RANKS] = { 0, 4, 8, 12 };
    gcoll_comm *comm = copy_of(world);
    int result = gcoll_allgatherv(comm, in, out, counts, offsets, GCOLL_INT32, NULL);

    CHECK(result != GCOLL_OK);
    mismatch_check(comm, result, "allgatherv(int32), but rank", "with other counts");
}

/* Rank 1 sends its part to another root, and is many calls further when the true root asks. */
static void far_ahead(gcoll_comm *world, int rank)
{
    gcoll_comm *comm = copy_of(world);
    int result = gcoll_gather(comm, in, out, 1, GCOLL_INT32, rank == 1 ? 2 : 0, NULL);

    for (int i = 0; i < 100 && result == GCOLL_OK; i++)
        result = gcoll_gather(comm, in, out, 1, GCOLL_INT32, 0, NULL);
    /* On another communicator, so that no message of a later call gives the disagreement away. */
    sum_check(world, 1);
    mismatch_check(comm, result, "disagree about", "rank 1");
}

/* The same, but the ranks that only sent have freed the communicator. */
static void freed_at_once(gcoll_comm *world, int rank)
{
    for (size_t count = 1; count <= MAX_COUNT; count *= MAX_COUNT) {
        gcoll_comm *comm = copy_of(world);
        int result = gcoll_gather(comm, in, out, count, GCOLL_INT32, rank == 1 ? 2 : 0, NULL);

        CHECK(result == GCOLL_ERR_MISMATCH || (rank > 0 && result == GCOLL_OK));
        OK(gcoll_comm_free(comm));
        sum_check(world, 1);
    }
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        { "bad-values", bad_values },
        { "overlaps", overlaps },
        { "own-address", own_address },
        { "active-requests", active_requests },
        { "split", split },
        { "create", create },
        { "other-collective", other_collective },
        { "other-count", other_count },
        { "other-root", other_root },
        { "other-block", other_block },
        { "block-left-out", block_left_out },
        { "sparse-and-late", sparse_and_late },
        { "all-roots", all_roots },
        { "swapped-counts", swapped_counts },
        { "far-ahead", far_ahead },
        { "freed-at-once", freed_at_once },
        { NULL, NULL },
    };

    return scenario_play(scenarios, argc > 1 ? argv[1] : NULL);
}
