/* Completes gcoll's requests, and passes the whole array to MPI for the others. MPI takes gcoll's
 * for inactive, and gives them the empty status that a collective has. */
#include "mpi/completion.h"

#include <sched.h>

#include "mpi/library.h"
#include "mpi/persistent.h"
#include "mpi/poll.h"
#include "util/clock.h"

enum {
    YIELD_NS = 1000000,
    SLEEP_NS = 500000
};

static struct persistent *active_at(void *requests, int index)
{
    return persistent_find_active(handle_at(requests, index));
}

static bool any_is_active(int count, void *requests)
{
    for (int i = 0; requests && persistent_any_exist() && i < count; i++)
        if (active_at(requests, i))
            return true;
    return false;
}

static void *status_at(void *statuses, int index)
{
    return statuses == abi.status_ignore ? statuses : (char *)statuses + index * abi.status_bytes;
}

static void status_set_error(void *statuses, int index, int code)
{
    if (statuses != abi.status_ignore)
        *(int *)((char *)status_at(statuses, index) + abi.error_offset) = code;
}

/* Adds the result of one of gcoll's requests to that of a call with `count` statuses so far. MPI
 * sets their errors only if one has failed. */
static int result_merge(int result, int own, void *statuses, int index, int count)
{
    if (own == MPI_SUCCESS && result == MPI_SUCCESS)
        return result;
    for (int i = 0; result == MPI_SUCCESS && i < count; i++)
        status_set_error(statuses, i, MPI_SUCCESS);
    status_set_error(statuses, index, own);
    return result == MPI_SUCCESS ? abi.error_in_status : result;
}

static int ended_report(enum test_kind kind, struct persistent *persistent, mpi_handle request,
                        void *status)
{
    if (status != abi.status_ignore)
        real.MPI_Wait(&request, status);
    return kind == COMPLETES ? persistent_complete(persistent) : persistent->result;
}

/* After MPI has reported on the whole array. */
static int all_report(enum test_kind kind, int result, int count, void *requests, void *statuses)
{
    for (int i = 0; i < count; i++) {
        struct persistent *persistent = active_at(requests, i);

        if (persistent)
            result =
                result_merge(result, ended_report(kind, persistent, 0, (void *)abi.status_ignore),
                             statuses, i, count);
    }
    return result;
}

__attribute__((flatten)) int wait_one(void *request, void *status)
{
    struct persistent *persistent = request ? active_at(request, 0) : NULL;

    if (!persistent)
        return LEFT_TO_MPI;
    persistent_wait(persistent);
    return ended_report(COMPLETES, persistent, handle_at(request, 0), status);
}

int wait_all(int count, void *requests, void *statuses)
{
    struct persistent *persistent;

    if (!any_is_active(count, requests))
        return LEFT_TO_MPI;
    for (int i = 0; i < count; i++)
        if ((persistent = active_at(requests, i)))
            persistent_wait(persistent);
    return all_report(COMPLETES, real.MPI_Waitall(count, requests, statuses), count, requests,
                      statuses);
}

int test_one(enum test_kind kind, mpi_handle request, int *flag, void *status)
{
    struct persistent *persistent = flag ? persistent_find_active(request) : NULL;

    if (!persistent)
        return LEFT_TO_MPI;
    if ((*flag = persistent_test(persistent)))
        return ended_report(kind, persistent, request, status);
    poll_mpi();
    return MPI_SUCCESS;
}

/* Completes all or none. */
int test_all(enum test_kind kind, int count, void *requests, int *flag, void *statuses)
{
    struct persistent *persistent;

    if (!flag || !any_is_active(count, requests))
        return LEFT_TO_MPI;
    for (int i = 0; i < count; i++) {
        if ((persistent = active_at(requests, i)) && !persistent_test(persistent)) {
            *flag = 0;
            poll_mpi();
            return MPI_SUCCESS;
        }
    }
    int result = (kind == COMPLETES ? real.MPI_Testall : real.MPI_Request_get_status_all)(
        count, requests, flag, statuses);

    return *flag ? all_report(kind, result, count, requests, statuses) : result;
}

int test_any(enum test_kind kind, int count, void *requests, int *index, int *flag, void *status)
{
    struct persistent *persistent;

    if (!index || !flag || !any_is_active(count, requests))
        return LEFT_TO_MPI;
    int result = (kind == COMPLETES ? real.MPI_Testany : real.MPI_Request_get_status_any)(
        count, requests, index, flag, status);

    if (result != MPI_SUCCESS || (*flag && *index != MPI_UNDEFINED))
        return result;
    for (int i = 0; i < count; i++) {
        if ((persistent = active_at(requests, i)) && persistent_test(persistent)) {
            *index = i;
            *flag = 1;
            return ended_report(kind, persistent, handle_at(requests, i), status);
        }
    }
    /* With no active request of its own in the array, MPI has not advanced. */
    if (*flag)
        poll_mpi();
    *flag = 0;
    return MPI_SUCCESS;
}

int test_some(enum test_kind kind, int count, void *requests, int *ended, int *indices,
              void *statuses)
{
    struct persistent *persistent;

    if (!ended || !indices || !any_is_active(count, requests))
        return LEFT_TO_MPI;
    int result = (kind == COMPLETES ? real.MPI_Testsome : real.MPI_Request_get_status_some)(
        count, requests, ended, indices, statuses);

    if (result != MPI_SUCCESS)
        return result;
    if (*ended == MPI_UNDEFINED) {
        *ended = 0;
        poll_mpi();
    }
    for (int i = 0; i < count; i++) {
        if ((persistent = active_at(requests, i)) && persistent_test(persistent)) {
            int own =
                ended_report(kind, persistent, handle_at(requests, i), status_at(statuses, *ended));

            result = result_merge(result, own, statuses, *ended, *ended);
            indices[(*ended)++] = i;
        }
    }
    return result;
}

/* Neither library can wait for the other's requests. The progress thread works during the sleeps.
 */
static void pause_since(int64_t began_ns)
{
    if (clock_ns() - began_ns < YIELD_NS)
        sched_yield();
    else
        nanosleep(&(struct timespec){ .tv_nsec = SLEEP_NS }, NULL);
}

int wait_any(int count, void *requests, int *index, void *status)
{
    int flag, result;

    for (int64_t began_ns = 0;; pause_since(began_ns)) {
        if ((result = test_any(COMPLETES, count, requests, index, &flag, status)) || flag)
            return result;
        began_ns = began_ns ? began_ns : clock_ns();
    }
}

int wait_some(int count, void *requests, int *ended, int *indices, void *statuses)
{
    int result;

    for (int64_t began_ns = 0;; pause_since(began_ns)) {
        if ((result = test_some(COMPLETES, count, requests, ended, indices, statuses)) || *ended)
            return result;
        began_ns = began_ns ? began_ns : clock_ns();
    }
}
