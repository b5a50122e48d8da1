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

    if (!made || (members && !sequence_make(&made->members, members, size))) {
        free(made);
        free(members);
        return fail_for_memory();
    }
    made->entry.id = id;
    made->context = context;
    made->size = size;
    if (!members)
        made->members = sequence_of_range(size);
    made->holders = 1;
    made->rank = members ? 0 : context->rank;
    while (members && members[made->rank] != context->rank)
        made->rank++;
    free(members);
    text_copy(made->name, sizeof(made->name), name);
    LIST_INSERT_HEAD(&context->comms.all, made, others);
    id_map_add(&context->comms.by_id, &made->entry);
    log_write(&context->log, LEVEL_DEBUG, "is rank %d of %d in '%s'", made->rank, size, made->name);
    failure_inherit(made);
    *comm = made;
    return GCOLL_OK;
}

static bool hierarchy_add(struct gcoll_comm *comm)
{
    const struct table_rank *ranks = table_ranks(comm->context->table);
    struct group host = group_host(&comm->layout, 0);
    struct locality *localities = malloc(host.size * sizeof(*localities));

    for (int i = 0; localities && i < host.size; i++)
        localities[i] = ranks[comm_world_rank(comm, group_rank(&host, i))].locality;
    if (localities)
        comm->layout.hierarchy =
            hierarchy_make(comm->context->oversubscribed ? NULL : localities, host.size);
    free(localities);
    if (comm->layout.hierarchy)
        return true;
    layout_free(&comm->layout);
    return false;
}

static bool layout_make(struct gcoll_comm *comm)
{
    const struct step_table *table = comm->context->table;
    const struct table_rank *ranks = table_ranks(table);
    int *node_of = malloc(comm->size * sizeof(int)), *holders = calloc(1, sizeof(int));
    int *numbers = calloc(table->node_count, sizeof(int)); /* by step node, from 1 */
    bool made = node_of && holders && numbers;

    for (int rank = 0, nodes = 0; made && rank < comm->size; rank++) {
        int *number = &numbers[ranks[comm_world_rank(comm, rank)].node];

        if (*number == 0)
            *number = ++nodes;
        node_of[rank] = *number - 1;
    }
    made =
        made && layout_init(&comm->layout, comm->size, comm->rank, node_of) && hierarchy_add(comm);
    free(numbers);
    free(node_of);
    if (made)
        comm->layout_holders = holders;
    else
        free(holders);
    return made;
}

static bool layout_share(struct gcoll_comm *comm)
{
    const struct gcoll_comm *other;

    LIST_FOREACH (other, &comm->context->comms.all, others) {
        if (other->layout_holders && sequences_equal(&other->members, &comm->members)) {
            comm->layout = other->layout;
            comm->layout_holders = other->layout_holders;
            return true;
        }
    }
    return false;
}

static void layout_release(struct gcoll_comm *comm)
{
    if (comm->layout_holders && --*comm->layout_holders == 0) {
        layout_free(&comm->layout);
        free(comm->layout_holders);
    }
    comm->layout_holders = NULL;
}

/* Kept out of the code of short calls. */
__attribute__((cold, noinline)) int comm_lay_out(struct gcoll_comm *comm)
{
    if (!layout_share(comm) && !layout_make(comm))
        return fail_for_memory();
    ++*comm->layout_holders;
    int result = selection_make(comm, NULL);

    if (result < 0)
        layout_release(comm);
    return result;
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
    layout_release(comm);
    free(comm->members.storage);
    free(comm);
}
