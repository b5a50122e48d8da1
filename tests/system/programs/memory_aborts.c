/* Again and again, a rank aborts a collective part of the way through, and every rank overwrites
 * its buffers as soon as its call returns. A call that succeeds must have the right result. */
#include <sched.h>

#include "memory.h"

enum {
    ROUNDS = 200,
    BLOCK_BYTES = 132 << 10,
    OVERWRITTEN = 0x55,
};

static gcoll_request *collective_prepare(gcoll_comm *comm, int kind, char *in, char *out)
{
    size_t all = (size_t)gcoll_size(comm) * BLOCK_BYTES;
    gcoll_request *request = NULL;
    int result = kind == 0   ? gcoll_allreduce(comm, in, out, all, GCOLL_INT8, GCOLL_MAX, &request)
                 : kind == 1 ? gcoll_allreduce(comm, out, out, all, GCOLL_INT8, GCOLL_MAX, &request)
                 : kind == 2 ? gcoll_allgather(comm, in, out, BLOCK_BYTES, GCOLL_INT8, &request)
                             : gcoll_alltoall(comm, in, out, BLOCK_BYTES, GCOLL_INT8, &request);

    CHECK(result == GCOLL_OK || result == GCOLL_ERR_ABORTED);
    return request;
}

static int collective_run(gcoll_comm *comm, gcoll_request *request, bool aborts, int tests)
{
    int result = gcoll_start(request), done = false;

    for (; aborts && result == GCOLL_OK && !done && tests > 0; tests--, sched_yield())
        result = gcoll_test(request, &done);
    if (aborts)
        OK(gcoll_comm_abort(comm));
    return result == GCOLL_OK && !done ? gcoll_wait(request) : result;
}

static void round_play(gcoll_comm *world, int round, char *in, char *out)
{
    int rank = gcoll_rank(world), size = gcoll_size(world), kind = round % 4;
    size_t bytes = (size_t)size * BLOCK_BYTES;
    gcoll_comm *comm;

    memset(in, 1 + rank, bytes);
    memset(out, kind == 1 ? 1 + rank : 0, bytes);
    OK(gcoll_comm_split(world, 0, rank, &comm));
    OK(gcoll_barrier(world, NULL));
    gcoll_request *request = collective_prepare(comm, kind, in, out);
    int result = request ? collective_run(comm, request, rank == round / 4 % size, round % 7)
                         : GCOLL_ERR_ABORTED;

    memset(in, OVERWRITTEN, bytes);
    CHECK(result == GCOLL_OK || result == GCOLL_ERR_ABORTED);
    for (int block = 0; block < size && result == GCOLL_OK; block++)
        CHECK(holds_only(out + (size_t)block * BLOCK_BYTES, BLOCK_BYTES,
                         kind < 2 ? size : 1 + block));
    memset(out, OVERWRITTEN, bytes);
    OK(gcoll_barrier(world, NULL));
    CHECK(holds_only(out, bytes, OVERWRITTEN));
    OK(gcoll_request_free(request));
    OK(gcoll_comm_free(comm));
}

int main(void)
{
    gcoll_comm *world = comm_named("world");
    size_t bytes = (size_t)gcoll_size(world) * BLOCK_BYTES;
    char *shared[] = { allocated(bytes), allocated(bytes) };
    char *plain[] = { zeroed(bytes), zeroed(bytes) };

    for (int round = 0; round < ROUNDS; round++) {
        char **buffers = round % 3 == 2 ? plain : shared;

        round_play(world, round, buffers[0], buffers[1]);
    }
    free(plain[0]);
    free(plain[1]);
    printf("rank %d is right\n", gcoll_rank(world));
    return EXIT_SUCCESS;
}
