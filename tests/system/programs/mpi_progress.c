/* Traps in which one library must advance while the rank waits in the other, and those of
 * persistent collectives. The first and the last rank must be on different nodes. The only blocking
 * collectives are barriers and reductions, so the profile's other counts are of persistent ones. */
#include <time.h>

#include "mpi_trap.h"

static int long_in[LONG_COUNT], long_out[LONG_COUNT];

/* Comes first: the send has returned, but may still wait for its connection. */
static void first_send_is_under_way(void)
{
    int value = rank;

    if (rank == 0)
        MPI_Send(&value, 1, MPI_INT, last, 0, WORLD);
    if (rank == last)
        MPI_Recv(&value, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    expect(value == (rank == last ? 0 : rank));
}

/* `peer` returns only once MPI has moved on rank 0. */
static MPI_Request long_send_begin(int peer)
{
    MPI_Request request = MPI_REQUEST_NULL;

    long_in[LONG_COUNT - 1] = rank + 1;
    if (rank == 0)
        MPI_Isend(long_in, LONG_COUNT, MPI_INT, peer, 0, WORLD, &request);
    if (rank == peer) {
        usleep(20000);
        MPI_Recv(long_in, LONG_COUNT, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        expect(long_in[LONG_COUNT - 1] == 1);
    }
    return request;
}

static void long_send_is_under_way(void)
{
    for (int peer = 1; peer < size; peer++) {
        MPI_Request request = long_send_begin(peer);

        MPI_Barrier(WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

/* Rank 0 comes last to each collective, so it never waits in one. */
static void long_send_outlasts_short_collectives(void)
{
    MPI_Request request = MPI_REQUEST_NULL;
    int has_arrived = 0;

    if (rank == 0)
        MPI_Isend(long_in, LONG_COUNT, MPI_INT, last, 0, WORLD, &request);
    if (rank == last)
        MPI_Irecv(long_out, LONG_COUNT, MPI_INT, 0, 0, WORLD, &request);
    while (!has_arrived) {
        if (rank == 0)
            usleep(1000);
        if (rank == last)
            MPI_Test(&request, &has_arrived, MPI_STATUS_IGNORE);
        MPI_Allreduce(MPI_IN_PLACE, &has_arrived, 1, MPI_INT, MPI_MAX, WORLD);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void synchronous_send_needs_an_answer(void)
{
    MPI_Request request = MPI_REQUEST_NULL;
    int value = rank;

    if (rank == 0)
        MPI_Irecv(&value, 1, MPI_INT, last, 0, WORLD, &request);
    if (rank == last && usleep(20000) == 0)
        MPI_Ssend(&value, 1, MPI_INT, 0, 0, WORLD);
    MPI_Barrier(WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect(value == (rank ? rank : last));
}

static void buffered_send_has_no_request(void)
{
    void *detached;
    int bytes;

    MPI_Buffer_attach(long_out, sizeof(long_out));
    if (rank == 0)
        MPI_Bsend(long_in, LONG_COUNT / 2, MPI_INT, last, 0, WORLD);
    if (rank == last)
        MPI_Recv(long_in, LONG_COUNT / 2, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_Buffer_detach(&detached, &bytes);
}

static void nonblocking_collective_is_under_way(void)
{
    MPI_Request request;

    long_in[0] = rank;
    MPI_Iallreduce(long_in, long_out, LONG_COUNT, MPI_INT, MPI_SUM, WORLD, &request);
    if (rank == last)
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect(long_out[0] == rank_sum);
}

static void rank_is_a_passive_target(void)
{
    MPI_Win window;
    int *cell;

    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &cell, &window);
    if (rank == last && usleep(20000) == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Put(&size, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
        MPI_Win_unlock(0, window);
    }
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window);
    expect(rank || *cell == size);
    MPI_Win_unlock(rank, window);
    MPI_Win_free(&window);
}

static void first_to_leave_blocks_in_mpi(void)
{
    for (int count = 1; count <= LONG_COUNT; count *= 1024) {
        long_in[count - 1] = rank;
        MPI_Reduce(long_in, long_out, count, MPI_INT, MPI_SUM, last, WORLD);
        mpi_barrier();
        expect(rank != last || long_out[count - 1] == rank_sum);
    }
}

static double seconds_on(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void waiting_rank_sleeps(void)
{
    double began = seconds_on(CLOCK_MONOTONIC), used = seconds_on(CLOCK_PROCESS_CPUTIME_ID);

    usleep(rank == last ? 600000 : 0);
    MPI_Barrier(WORLD);
    expect(seconds_on(CLOCK_PROCESS_CPUTIME_ID) - used <
           0.02 + (seconds_on(CLOCK_MONOTONIC) - began) / 4);
}

static MPI_Request sum_prepare(const int *in, int *out, int count, MPI_Comm comm)
{
    MPI_Request request;

    PERSISTENT(Allreduce)(in, out, count, MPI_INT, MPI_SUM, comm, MPI_INFO_NULL, &request);
    return request;
}

/* Each start reads the buffers afresh, also after their type and communicator are freed. */
static void four_kinds_start_in_any_order(void)
{
    int own = 0, sum, spread[2] = { 0 }, all[2 * MAX_RANKS] = { 0 }, swapped[MAX_RANKS];
    MPI_Request requests[4];
    MPI_Datatype spaced;
    MPI_Comm comm;

    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    requests[0] = sum_prepare(&own, &sum, 1, comm);
    PERSISTENT(Bcast)(spread, 1, rank % 2 ? spaced : MPI_INT, 1, comm, MPI_INFO_NULL, &requests[1]);
    PERSISTENT(Allgather)(&own, 1, MPI_INT, all, 1, spaced, comm, MPI_INFO_NULL, &requests[2]);
    PERSISTENT(Alltoall)
    (MPI_IN_PLACE, 0, MPI_INT, swapped, 1, MPI_INT, comm, MPI_INFO_NULL, &requests[3]);
    MPI_Type_free(&spaced);
    MPI_Comm_free(&comm);
    for (int round = 0; round < 4; round++) {
        own = spread[0] = rank + round;
        for (int i = 0; i < size; i++)
            swapped[i] = 10 * rank + i + round;
        for (int i = 0; i < 4 && round > 0; i++)
            MPI_Start(&requests[(i + rank) % 4]);
        if (round == 0)
            MPI_Startall(4, requests);
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
        expect(sum == rank_sum + size * round && spread[0] == 1 + round);
        for (int i = 0; i < size; i++)
            expect(all[2 * i] == i + round && swapped[i] == 10 * i + rank + round);
    }
    for (int i = 0; i < 4; i++)
        expect(MPI_Request_free(&requests[i]) == MPI_SUCCESS && requests[i] == MPI_REQUEST_NULL);
}

enum {
    RECEIVE,
    SUM,
    NOTHING,
    IDLE_SUM,
    SEND,
    MIXED
};

enum form {
    BY_WAIT,
    BY_WAITALL,
    BY_WAITANY,
    BY_WAITSOME,
    BY_TEST,
    BY_TESTALL,
    BY_TESTANY,
    BY_TESTSOME,
    BY_GET_STATUS,
#if MPI_VERSION > 4 || (MPI_VERSION == 4 && MPI_SUBVERSION >= 1)
#define HAS_GET_STATUS_ALL
    BY_GET_STATUS_ALL,
#endif
    FORMS
};

/* Completes any or some, until MPI says that none is active. Each must be reported once. */
static void complete_piecemeal(enum form form, MPI_Request *requests, MPI_Status *statuses)
{
    int indices[MIXED], reports[MIXED] = { 0 }, count = 0, flag = 1;
    MPI_Status found[MIXED];

    while (count != MPI_UNDEFINED) {
        if (form == BY_WAITANY)
            MPI_Waitany(MIXED, requests, indices, found);
        else if (form == BY_TESTANY)
            MPI_Testany(MIXED, requests, indices, &flag, found);
        else if (form == BY_WAITSOME)
            MPI_Waitsome(MIXED, requests, &count, indices, found);
        else
            MPI_Testsome(MIXED, requests, &count, indices, found);
        if (form == BY_WAITANY || form == BY_TESTANY)
            count = !flag ? 0 : indices[0] == MPI_UNDEFINED ? MPI_UNDEFINED : 1;
        expect(count != 0 || form == BY_TESTANY || form == BY_TESTSOME);
        for (int i = 0; i < count; i++) {
            reports[indices[i]]++;
            statuses[indices[i]] = found[i];
        }
    }
    for (int i = 0; i < MIXED; i++)
        expect(reports[i] == (i != NOTHING && i != IDLE_SUM));
}

static void complete(enum form form, MPI_Request *requests, MPI_Status *statuses)
{
    int flag = 0;

    switch (form) {
    case BY_WAITALL:
        MPI_Waitall(MIXED, requests, statuses);
        return;
    case BY_TESTALL:
        while (!flag)
            MPI_Testall(MIXED, requests, &flag, statuses);
        return;
    case BY_WAIT:
    case BY_TEST:
    case BY_GET_STATUS:
        for (int i = MIXED - 1; i >= 0; i -= flag) {
            if (form == BY_WAIT)
                flag = MPI_Wait(&requests[i], &statuses[i]) == MPI_SUCCESS;
            else if (form == BY_TEST)
                MPI_Test(&requests[i], &flag, &statuses[i]);
            else
                MPI_Request_get_status(requests[i], &flag, &statuses[i]);
        }
        return;
#ifdef HAS_GET_STATUS_ALL
    case BY_GET_STATUS_ALL:
        while (!flag)
            MPI_Request_get_status_any(1, &requests[SUM], &(int){ 0 }, &flag, statuses);
        MPI_Request_get_status_some(1, &requests[SUM], &flag, &(int){ 0 }, statuses);
        expect(flag == 1);
        for (flag = 0; !flag;)
            MPI_Request_get_status_all(MIXED, requests, &flag, statuses);
        return;
#endif
    default:
        complete_piecemeal(form, requests, statuses);
    }
}

static void every_form_completes_a_mixed_array(void)
{
    int own = 0, sum, unused, received, index, before = (rank + last) % size;
    MPI_Request requests[MIXED] = { [NOTHING] = MPI_REQUEST_NULL };
    MPI_Status statuses[MIXED];

    requests[SUM] = sum_prepare(&own, &sum, 1, WORLD);
    requests[IDLE_SUM] = sum_prepare(&own, &unused, 1, WORLD);
    MPI_Recv_init(&received, 1, MPI_INT, before, 5, WORLD, &requests[RECEIVE]);
    for (enum form form = 0; form < FORMS; form++) {
        own = 100 * (int)form + rank;
        /* The last rank is late, and needs MPI to move on a rank that is completing its array. */
        MPI_Request send = long_send_begin(last);

        MPI_Startall(2, requests);
        MPI_Isend(&own, 1, MPI_INT, (rank + 1) % size, 5, WORLD, &requests[SEND]);
        complete(form, requests, statuses);
        expect(sum == 100 * (int)form * size + rank_sum && received == 100 * (int)form + before);
        expect(statuses[RECEIVE].MPI_SOURCE == before && statuses[RECEIVE].MPI_TAG == 5);
        /* Looking leaves the sum active. */
        MPI_Waitany(1, &requests[SUM], &index, MPI_STATUS_IGNORE);
        expect(index == (form >= BY_GET_STATUS ? 0 : MPI_UNDEFINED));
        MPI_Waitall(MIXED, requests, MPI_STATUSES_IGNORE);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
    }
    MPI_Request_free(&requests[RECEIVE]);
    MPI_Request_free(&requests[SUM]);
    MPI_Request_free(&requests[IDLE_SUM]);
}

/* The sum ends first, but the array is not complete until the rank has sent to itself. */
static void testall_completes_all_or_none(void)
{
    int sum, value = 0, flag = 0, index;
    MPI_Request requests[2] = { sum_prepare(&rank, &sum, 1, WORLD) };

    MPI_Irecv(&value, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &requests[1]);
    MPI_Start(&requests[0]);
    while (!flag)
        MPI_Request_get_status(requests[0], &flag, MPI_STATUS_IGNORE);
    MPI_Testall(2, requests, &flag, MPI_STATUSES_IGNORE);
    expect(!flag);
    MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
    expect(index == 0 && sum == rank_sum);
    MPI_Send(&size, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Request_free(&requests[0]);
}

static void started_one_ends_while_its_rank_receives(void)
{
    MPI_Request request = sum_prepare(long_in, long_out, LONG_COUNT, WORLD);

    long_in[LONG_COUNT - 1] = rank;
    MPI_Start(&request);
    if (rank != last)
        MPI_Recv(NULL, 0, MPI_INT, last, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < last && rank == last; i++)
        MPI_Send(NULL, 0, MPI_INT, i, 0, WORLD);
    expect(long_out[LONG_COUNT - 1] == rank_sum);
    MPI_Request_free(&request);
}

/* The test counts on this one request being left to MPI. */
static void mpis_own_persistent_collective_is_beside_it(void)
{
    MPI_Request requests[2];
    int sum, any;

    requests[0] = sum_prepare(&rank, &sum, 1, WORLD);
    PERSISTENT(Allreduce)(&rank, &any, 1, MPI_INT, MPI_LOR, WORLD, MPI_INFO_NULL, &requests[1]);
    MPI_Startall(2, requests);
    MPI_Wait(&requests[rank % 2], MPI_STATUS_IGNORE);
    MPI_Wait(&requests[!(rank % 2)], MPI_STATUS_IGNORE);
    expect(sum == rank_sum && any);
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

static void failure_is_in_the_status(void)
{
    int in[2] = { 0 }, out[2], error_class;
    MPI_Request requests[2] = { MPI_REQUEST_NULL };
    MPI_Status statuses[2] = { { .MPI_ERROR = -1 } };
    MPI_Comm comm;

    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    requests[1] = sum_prepare(in, out, rank ? 1 : 2, comm);
    mpi_barrier();
    /* A rank that starts late may know of the failure already. */
    int code = MPI_Start(&requests[1]);

    if (code == MPI_SUCCESS) {
        expect(MPI_Waitall(2, requests, statuses) == MPI_ERR_IN_STATUS);
        expect(statuses[0].MPI_ERROR == MPI_SUCCESS);
        code = statuses[1].MPI_ERROR;
    }
    MPI_Error_class(code, &error_class);
    expect(error_class == MPI_ERR_OTHER);
    MPI_Request_free(&requests[1]);
    MPI_Comm_free(&comm);
}

int main(int argc, char **argv)
{
    static const struct trap traps[] = {
        TRAP(first_send_is_under_way),
        TRAP(long_send_is_under_way),
        TRAP(long_send_outlasts_short_collectives),
        TRAP(synchronous_send_needs_an_answer),
        TRAP(buffered_send_has_no_request),
        TRAP(nonblocking_collective_is_under_way),
        TRAP(rank_is_a_passive_target),
        TRAP(first_to_leave_blocks_in_mpi),
        TRAP(waiting_rank_sleeps),
        TRAP(four_kinds_start_in_any_order),
        TRAP(every_form_completes_a_mixed_array),
        TRAP(testall_completes_all_or_none),
        TRAP(started_one_ends_while_its_rank_receives),
        TRAP(mpis_own_persistent_collective_is_beside_it),
        TRAP(failure_is_in_the_status),
        { 0 },
    };

    MPI_Init(&argc, &argv);
    traps_run(traps, argv + 1);
    return 0;
}
