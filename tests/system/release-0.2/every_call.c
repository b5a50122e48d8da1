/* Calls every function of release 0.2 as its header describes it, on 4 ranks with the mesh
 * dp=2,tp=2, and checks the results. */
#include <stdint.h>
#include <string.h>

#include <gcoll_nccl.h>

#include "../programs/check.h"

enum {
    RANKS = 4
};

static gcoll_comm *world;
static int32_t rank;

#define CHECK_HOLDS(buffer, ...)                                                                   \
    CHECK(memcmp(buffer, (int32_t[]){ __VA_ARGS__ }, sizeof((int32_t[]){ __VA_ARGS__ })) == 0)

#define CHECK_SUM(c_type, type, mine, sum)                                                         \
    do {                                                                                           \
        c_type values[2] = { mine, mine };                                                         \
        OK(gcoll_allreduce(world, values, values, 2, type, GCOLL_SUM, NULL));                      \
        CHECK(values[0] == (sum) && values[1] == (sum));                                           \
    } while (0)

static void types_and_operations(void)
{
    static const int32_t expected[] = {
        [GCOLL_SUM] = 34, [GCOLL_PROD] = 2835, [GCOLL_MIN] = 3,  [GCOLL_MAX] = 15,
        [GCOLL_AVG] = 8,  [GCOLL_BAND] = 1,    [GCOLL_BOR] = 15, [GCOLL_BXOR] = 2
    };
    static const int32_t inputs[RANKS] = { 3, 7, 9, 15 };

    for (gcoll_op op = GCOLL_SUM; op <= GCOLL_BXOR; op++) {
        int32_t result = 0;

        OK(gcoll_allreduce(world, &inputs[rank], &result, 1, GCOLL_INT32, op, NULL));
        CHECK(result == expected[op]);
    }
    CHECK_SUM(int8_t, GCOLL_INT8, -3, -12);
    CHECK_SUM(uint8_t, GCOLL_UINT8, 100, 144);
    CHECK_SUM(uint32_t, GCOLL_UINT32, 0x50000000, 0x40000000);
    CHECK_SUM(int64_t, GCOLL_INT64, INT32_MIN, 4LL * INT32_MIN);
    CHECK_SUM(uint64_t, GCOLL_UINT64, UINT32_MAX, 4ULL * UINT32_MAX);
    CHECK_SUM(uint16_t, GCOLL_FLOAT16, 0x3c00, 0x4400); /* 1 and 4 */
    CHECK_SUM(uint16_t, GCOLL_BFLOAT16, 0x3f80, 0x4080);
    CHECK_SUM(float, GCOLL_FLOAT32, 0.5F, 2);
    CHECK_SUM(double, GCOLL_FLOAT64, 0.25, 1);
}

static void collectives(void)
{
    static const size_t ones[] = { 1, 1, 1, 1 }, forward[] = { 0, 1, 2, 3 },
                        back[] = { 3, 2, 1, 0 };
    int32_t in[RANKS], out[RANKS] = { rank };

    for (int i = 0; i < RANKS; i++)
        in[i] = 10 * rank + i;
    OK(gcoll_barrier(world, NULL));
    OK(gcoll_broadcast(world, out, 1, GCOLL_INT32, 2, NULL));
    CHECK_HOLDS(out, 2);
    OK(gcoll_reduce(world, in, out, 2, GCOLL_INT32, GCOLL_SUM, 1, NULL));
    CHECK(rank != 1 || (out[0] == 60 && out[1] == 64));
    OK(gcoll_reduce_scatter(world, in, out, 1, GCOLL_INT32, GCOLL_SUM, NULL));
    CHECK_HOLDS(out, 60 + 4 * rank);
    OK(gcoll_allgather(world, in, out, 1, GCOLL_INT32, NULL));
    CHECK_HOLDS(out, 0, 10, 20, 30);
    OK(gcoll_gather(world, in + 1, out, 1, GCOLL_INT32, 3, NULL));
    CHECK(rank != 3 || (out[0] == 1 && out[3] == 31));
    OK(gcoll_scatter(world, in, out, 1, GCOLL_INT32, 3, NULL));
    CHECK_HOLDS(out, 30 + rank);
    OK(gcoll_alltoall(world, in, out, 1, GCOLL_INT32, NULL));
    CHECK_HOLDS(out, rank, 10 + rank, 20 + rank, 30 + rank);
    OK(gcoll_allgatherv(world, in, out, ones, back, GCOLL_INT32, NULL));
    CHECK_HOLDS(out, 30, 20, 10, 0);
    OK(gcoll_alltoallv(world, in, ones, forward, out, ones, back, GCOLL_INT32, NULL));
    CHECK_HOLDS(out, 30 + rank, 20 + rank, 10 + rank, rank);
}

static void requests(void)
{
    gcoll_request *pair[2];
    int32_t sent = rank, received = -1, before = (rank + RANKS - 1) % RANKS;

    OK(gcoll_send(world, &sent, 1, GCOLL_INT32, (rank + 1) % RANKS, 7, &pair[0]));
    OK(gcoll_recv(world, &received, 1, GCOLL_INT32, before, 7, &pair[1]));
    OK(gcoll_start_all(pair, 2));
    CHECK(gcoll_start(pair[1]) == GCOLL_ERR_STATE);
    OK(gcoll_wait_all(pair, 2));
    CHECK(received == before);

    sent += 100;
    OK(gcoll_start(pair[0]));
    OK(gcoll_start(pair[1]));
    for (int done = 0; !done;)
        OK(gcoll_test(pair[1], &done));
    OK(gcoll_wait(pair[0]));
    CHECK(received == before + 100);
    OK(gcoll_request_free(pair[0]));
    OK(gcoll_request_free(pair[1]));
    OK(gcoll_send(world, &sent, 1, GCOLL_INT32, GCOLL_RANK_NONE, 0, NULL));
}

static void communicators(void)
{
    gcoll_comm *half, *reversed;
    struct ncclComm *nccl;

    CHECK(gcoll_world_rank(comm_named("tp"), 0) == rank / 2 * 2);
    CHECK(gcoll_size(comm_named("tp+dp")) == RANKS);
    CHECK(gcoll_size(comm_named("node")) * gcoll_size(comm_named("cross")) == RANKS);
    OK(gcoll_comm_split(world, rank % 2, -rank, &half));
    CHECK(gcoll_size(half) == 2 && gcoll_rank(half) == (rank < 2));
    OK(gcoll_comm_set_stream(half, NULL));
    OK(gcoll_comm_free(half));

    OK(gcoll_comm_create(world, (int[]){ 3, 2, 1, 0 }, RANKS, &reversed));
    CHECK(gcoll_rank(reversed) == 3 - rank);
    if (rank == 0)
        OK(gcoll_comm_abort(reversed));
    CHECK(gcoll_barrier(reversed, NULL) == GCOLL_ERR_ABORTED);
    OK(gcoll_comm_free(reversed));

    CHECK(gcoll_nccl_of(NULL, &nccl) == GCOLL_ERR_ARGUMENT);
    CHECK(gcoll_nccl_get("nowhere", &nccl) == GCOLL_ERR_ARGUMENT);
    CHECK(strstr(gcoll_last_error(), "nowhere"));
}

int main(void)
{
    world = comm_named("world");
    rank = gcoll_rank(world);
    CHECK(gcoll_size(world) == RANKS);
    types_and_operations();
    collectives();
    requests();
    communicators();
    OK(gcoll_barrier(world, NULL));
    printf("rank %d is right\n", rank);
    return 0;
}
