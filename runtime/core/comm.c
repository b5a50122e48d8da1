/* Creates, lays out and frees communicators, and has the public calls that query, abort or free
 * one. */
#include "core/comm.h"

#include <stdlib.h>

#include "core/fault/failure.h"
#include "core/fault/mismatch.h"
#include "core/policy.h"
#include "core/progress.h"
#include "core/request.h"
#include "gpu/job.h"
#include "util/text.h"

struct comm_list all_comms;

int comm_make(uint64_t id, const char *name, int *members, int size, struct gcoll_comm **comm)
{
    struct gcoll_comm *made = calloc(1, sizeof(*made));

    if (!made) {
        free(members);
        return fail_for_memory();
    }
    made->id = id;
    made->size = size;
    made->members = members;
    made->holders = 1;
    made->rank = members ? 0 : runtime.rank;
    while (members && members[made->rank] != runtime.rank)
        made->rank++;
    text_copy(made->name, sizeof(made->name), name);
    LIST_INSERT_HEAD(&all_comms, made, others);
    failure_inherit(made);
    *comm = made;
    return GCOLL_OK;
}

struct gcoll_comm *comm_find(uint64_t id)
{
    struct gcoll_comm *comm;

    LIST_FOREACH (comm, &all_comms, others)
        if (comm->id == id)
            break;
    return comm;
}

int comm_lay_out(struct gcoll_comm *comm)
{
    const struct table_rank *ranks = table_ranks(runtime.table);
    int *storage = malloc(layout_storage_ints(comm->size) * sizeof(int));
    int *numbers = calloc(runtime.table->node_count, sizeof(int)); /* by step node, from 1 */
    int nodes = 0, result;

    if (!storage || !numbers) {
        free(storage);
        free(numbers);
        return fail_for_memory();
    }
    for (int rank = 0; rank < comm->size; rank++) {
        int *number = &numbers[ranks[comm_world_rank(comm, rank)].node];

        if (*number == 0)
            *number = ++nodes;
        storage[rank] = *number - 1;
    }
    free(numbers);
    layout_init(&comm->layout, comm->size, comm->rank, storage);
    if ((result = policy_make(comm, NULL)) < 0) {
        free(storage);
        return result;
    }
    comm->layout_storage = storage;
    return GCOLL_OK;
}

void comm_release(struct gcoll_comm *comm)
{
    if (--comm->holders > 0)
        return;
    LIST_REMOVE(comm, others);
    mismatch_note_freed(comm);
    requests_forget(comm);
    gpu_state_release(comm);
    for (struct creation *each = comm->creations, *next; each; each = next) {
        next = each->next;
        free(each);
    }
    free((void *)comm->policy.preferences);
    free(comm->layout_storage);
    free(comm->members);
    free(comm);
}

int gcoll_rank(const gcoll_comm *comm)
{
    return comm ? comm->rank : fail_for_null("gcoll_rank", "the communicator");
}

int gcoll_size(const gcoll_comm *comm)
{
    return comm ? comm->size : fail_for_null("gcoll_size", "the communicator");
}

int gcoll_world_rank(const gcoll_comm *comm, int rank)
{
    if (!comm)
        return fail_for_null("gcoll_world_rank", "the communicator");
    if (rank < 0 || rank >= comm->size)
        return fail(GCOLL_ERR_ARGUMENT, "gcoll_world_rank: '%s' has no rank %d; use 0 to %d",
                    comm->name, rank, comm->size - 1);
    return comm_world_rank(comm, rank);
}

int gcoll_comm_abort(gcoll_comm *comm)
{
    if (!comm)
        return fail_for_null("gcoll_comm_abort", "the communicator");
    runtime_lock();
    int result = runtime_check();

    if (result == GCOLL_OK) {
        failure_raise(comm, GCOLL_ERR_ABORTED,
                      "rank %d on %s called gcoll_comm_abort; see that rank's output", runtime.rank,
                      node_name_of(runtime.rank));
        failures_settle();
    }
    runtime_unlock();
    return result;
}

int gcoll_comm_free(gcoll_comm *comm)
{
    int result = GCOLL_OK;

    if (!comm || comm->prebuilt)
        return GCOLL_OK;
    runtime_lock();
    if (comm->active_requests > 0)
        result = fail(GCOLL_ERR_STATE, "gcoll_comm_free: '%s' has active requests; wait for them",
                      comm->name);
    else
        comm_release(comm);
    runtime_unlock();
    return result;
}
