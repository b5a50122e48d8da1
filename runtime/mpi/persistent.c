/* Makes, starts, ends and frees persistent collectives. */
#include "mpi/persistent.h"

#include <stdlib.h>

#include "gcoll_bindings.h"
#include "mpi/handle_map.h"
#include "mpi/library.h"
#include "mpi/poll.h"
#include "mpi/world.h"

static struct handle_map requests_by_handle;
static _Atomic int request_count;

static void persistent_destroy(struct persistent *persistent)
{
    gcoll_request_free(persistent->request);
    operation_close(&persistent->operation);
    communicator_release(persistent->operation.communicator);
    free(persistent);
}

static int persistent_prepare(struct persistent *persistent, void *request)
{
    struct operation *operation = &persistent->operation;
    struct communicator *communicator = operation->communicator;
    int result;

    if ((result = gcoll_progress_start()) < 0 ||
        (result = operation_submit(operation, &persistent->request)) < 0)
        return communicator_raise(communicator, communicator_error(communicator, result));
    if ((result = buffer_keep_type(&operation->in)) ||
        (result = buffer_keep_type(&operation->out)) ||
        (result = real.MPI_Recv_init(NULL, 0, abi.byte, 0, 0, abi.comm_self, request)))
        return result;
    if (!handle_map_add(&requests_by_handle, handle_at(request, 0), persistent)) {
        real.MPI_Request_free(request);
        return communicator_raise(communicator, abi.error_no_memory);
    }
    request_count++;
    return MPI_SUCCESS;
}

int persistent_make(const struct mpi_call *call, void *request)
{
    if (!request || !world_takes_persistent())
        return collective_leave(call->collective);
    struct persistent *persistent = calloc(1, sizeof(*persistent));

    if (!persistent)
        return communicator_raise(&(struct communicator){ .handle = call->comm },
                                  abi.error_no_memory);
    int result = operation_open(&persistent->operation, call);

    if (result != MPI_SUCCESS) {
        free(persistent);
        return result == LEFT_TO_MPI ? collective_leave(call->collective) : result;
    }
    persistent->operation.communicator->holders++;
    if ((result = persistent_prepare(persistent, request)) != MPI_SUCCESS)
        persistent_destroy(persistent);
    return result;
}

bool persistent_any_exist(void)
{
    return request_count > 0;
}

static struct persistent *persistent_find(mpi_handle request)
{
    return handle_map_find(&requests_by_handle, request);
}

struct persistent *persistent_find_active(mpi_handle request)
{
    struct persistent *persistent = persistent_find(request);

    return persistent && persistent->state != PERSISTENT_INACTIVE ? persistent : NULL;
}

__attribute__((flatten)) int persistent_start_one(void *request)
{
    struct persistent *persistent = request ? persistent_find(handle_at(request, 0)) : NULL;

    if (!persistent)
        return LEFT_TO_MPI;
    struct communicator *communicator = persistent->operation.communicator;

    if (persistent->state != PERSISTENT_INACTIVE)
        return communicator_raise(communicator, abi.error_request);
    int result = operation_pack(&persistent->operation);

    if (result != MPI_SUCCESS)
        return result;
    if ((result = gcoll_start(persistent->request)) < 0)
        return communicator_raise(communicator, communicator_error(communicator, result));
    persistent->state = PERSISTENT_RUNNING;
    world_count(persistent->operation.collective, true);
    poll_mpi_now_and_then();
    return MPI_SUCCESS;
}

int persistent_start_all(int count, void *requests)
{
    int result = MPI_SUCCESS;

    if (!persistent_any_exist() || count <= 0 || !requests)
        return LEFT_TO_MPI;
    for (int i = 0; i < count && result == MPI_SUCCESS; i++)
        if ((result = persistent_start_one(handle_address(requests, i))) == LEFT_TO_MPI)
            result = real.MPI_Start(handle_address(requests, i));
    return result;
}

static void run_end(struct persistent *persistent, int outcome)
{
    persistent->state = PERSISTENT_ENDED;
    persistent->result_is_raised = outcome >= 0;
    persistent->result = outcome < 0
                             ? communicator_error(persistent->operation.communicator, outcome)
                             : operation_unpack(&persistent->operation);
}

bool persistent_test(struct persistent *persistent)
{
    int is_done = 0;

    if (persistent->state == PERSISTENT_RUNNING) {
        int outcome = gcoll_test(persistent->request, &is_done);

        if (outcome < 0 || is_done)
            run_end(persistent, outcome);
    }
    return persistent->state == PERSISTENT_ENDED;
}

void persistent_wait(struct persistent *persistent)
{
    if (persistent->state == PERSISTENT_RUNNING)
        run_end(persistent, gcoll_wait(persistent->request));
}

int persistent_complete(struct persistent *persistent)
{
    persistent->state = PERSISTENT_INACTIVE;
    return persistent->result_is_raised
               ? persistent->result
               : communicator_raise(persistent->operation.communicator, persistent->result);
}

int persistent_free(void *request)
{
    struct persistent *persistent = request ? persistent_find(handle_at(request, 0)) : NULL;

    if (!persistent)
        return LEFT_TO_MPI;
    /* MPI forbids freeing a collective that runs. */
    if (persistent->state != PERSISTENT_INACTIVE && !persistent_test(persistent))
        return communicator_raise(persistent->operation.communicator, abi.error_request);
    handle_map_remove(&requests_by_handle, handle_at(request, 0));
    request_count--;
    persistent_destroy(persistent);
    return real.MPI_Request_free(request);
}
