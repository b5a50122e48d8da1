/* Creates, lays out and frees communicators. */
#include "core/comm_make.h"

#include <stdlib.h>

#include "core/device.h"
#include "core/fault/failure.h"
#include "core/selection.h"
#include "core/submit.h"
#include "util/text.h"

int comm_make(struct context *context, uint64_t id, const char *name, int *members, int size,
              struct gcoll_comm **comm)
{
    struct gcoll_comm *made = calloc(1, sizeof(*made));

    if (!made) {
        free(members);
        return fail_for_memory();
    }
    made->entry.id = id;
    made->context = context;
    made->size = size;
    made->members = members;
    made->holders = 1;
    made->rank = members ? 0 : context->rank;
    while (members && members[made->rank] != context->rank)
        made->rank++;
    text_copy(made->name, sizeof(made->name), name);
    LIST_INSERT_HEAD(&context->comms.all, made, others);
    id_map_add(&context->comms.by_id, &made->entry);
    log_write(&context->log, LEVEL_DEBUG, "is rank %d of %d in '%s'", made->rank, size, made->name);
    failure_inherit(made);
    *comm = made;
    return GCOLL_OK;
}

int comm_lay_out(struct gcoll_comm *comm)
{
    const struct step_table *table = comm->context->table;
    const struct table_rank *ranks = table_ranks(table);
    int *storage = malloc(layout_storage_ints(comm->size) * sizeof(int));
    int *numbers = calloc(table->node_count, sizeof(int)); /* by step node, from 1 */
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
    if ((result = selection_make(comm, NULL)) < 0) {
        free(storage);
        return result;
    }
    comm->layout_storage = storage;
    return GCOLL_OK;
}

void comm_release(struct gcoll_comm *comm)
{
    struct comm_set *comms = &comm->context->comms;

    if (--comm->holders > 0)
        return;
    LIST_REMOVE(comm, others);
    id_map_remove(&comms->by_id, &comm->entry);
    comms->freed[comms->freed_count++ % FREED_COMMS_KEPT] =
        (struct freed_comm){ comm->entry.id, comm->history.next_number };
    requests_forget(comm);
    if (comm->gpu)
        comm->context->device->ops->release(comm);
    id_map_free(&comm->creations);
    free((void *)comm->selection.preferences);
    free(comm->layout_storage);
    free(comm->members);
    free(comm);
}
