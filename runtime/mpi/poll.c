/* Runs MPI's progress engine, by asking about a request that does not complete. Unlike a probe,
 * that needs no communicator, and advances all of MPI under every one of Open MPI's transports. */
#include "mpi/poll.h"

#include "mpi/abi.h"
#include "mpi/library.h"

enum {
    CALLS_PER_POLL = 32
};

static mpi_handle pending;
static atomic_flag is_polling = ATOMIC_FLAG_INIT;

static int request_query(void *state, void *status)
{
    (void)state;
    (void)status;
    return MPI_SUCCESS;
}

static int request_release(void *state)
{
    (void)state;
    return MPI_SUCCESS;
}

static int request_cancel(void *state, int is_complete)
{
    (void)state;
    (void)is_complete;
    return MPI_SUCCESS;
}

int poll_open(void)
{
    return real.MPI_Grequest_start(request_query, request_release, request_cancel, NULL, &pending);
}

void poll_close(void)
{
    real.MPI_Grequest_complete(pending);
    real.MPI_Request_free(&pending);
}

/* One thread at a time may use a request, and one is enough. */
void poll_mpi(void)
{
    int is_complete;

    if (atomic_flag_test_and_set(&is_polling))
        return;
    real.MPI_Request_get_status(pending, &is_complete, (void *)abi.status_ignore);
    atomic_flag_clear(&is_polling);
}

/* Threads may lose a count to each other, which only delays a poll. */
void poll_mpi_now_and_then(void)
{
    static _Atomic unsigned calls;
    unsigned count = atomic_load_explicit(&calls, memory_order_relaxed) + 1;

    atomic_store_explicit(&calls, count, memory_order_relaxed);
    if (count % CALLS_PER_POLL == 0)
        poll_mpi();
}
