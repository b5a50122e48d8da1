/* Works out the members of the named communicators from the step table. */
#include "core/prebuilt.h"

#include <stdlib.h>

#include "core/comm_make.h"
#include "core/last_error.h"
#include "util/bits.h"
#include "util/text.h"

static int name_reject(const struct context *context, const char *name, const char *origin)
{
    const struct mesh *mesh = &context->table->mesh;
    struct error known = { "" };

    if (context->table->mesh_problem[0])
        return fail(GCOLL_ERR_ARGUMENT, "there is no communicator '%.100s'%s, because %s", name,
                    origin, context->table->mesh_problem);
    for (uint32_t i = 0; i < mesh->axis_count; i++)
        error_append(&known, ", %s", mesh->axes[i].name);
    return fail(GCOLL_ERR_ARGUMENT,
                "there is no communicator '%.100s'%s; use world, node, cross%s%s", name, origin,
                known.text,
                mesh->axis_count == 0   ? ", or name axes with --gcoll-mesh"
                : mesh->axis_count == 1 ? ""
                                        : ", or axes joined by '+'");
}

static int node_members(const struct context *context, int *members)
{
    const struct table_node *node = table_node_of(context->table, context->rank);

    for (uint32_t i = 0; i < node->count; i++)
        members[i] = (int)table_order(context->table)[node->first + i];
    return (int)node->count;
}

static int cross_members(const struct context *context, int *members)
{
    const struct table_node *nodes = table_nodes(context->table);
    int size = 0;

    for (uint32_t i = 0; i < context->table->node_count; i++)
        if (nodes[i].count > (uint32_t)context->local)
            members[size++] = (int)table_order(context->table)[nodes[i].first + context->local];
    return size;
}

static int mesh_members(const struct context *context, unsigned axes, int *members)
{
    int size = mesh_group_size(&context->table->mesh, axes);

    for (int i = 0; i < size; i++)
        members[i] = mesh_group_member(&context->table->mesh, axes, context->rank, i);
    return size;
}

static int prebuilt_make(struct context *context, unsigned which, const char *name)
{
    const struct step_table *table = context->table;
    uint64_t id = id_derive(table->id, which);

    if (which == PREBUILT_WORLD)
        return comm_make(context, id, name, NULL, (int)table->rank_count,
                         &context->comms.prebuilt[which]);
    int room = which == PREBUILT_NODE    ? (int)table_node_of(table, context->rank)->count
               : which == PREBUILT_CROSS ? (int)table->node_count
                                         : mesh_group_size(&table->mesh, which);
    int *members = calloc(room, sizeof(int));

    if (!members)
        return fail_for_memory();
    int size = which == PREBUILT_NODE    ? node_members(context, members)
               : which == PREBUILT_CROSS ? cross_members(context, members)
                                         : mesh_members(context, which, members);

    return comm_make(context, id_derive(id, members[0]), name, members, size,
                     &context->comms.prebuilt[which]);
}

int prebuilt_get(struct context *context, const char *name, const char *origin, gcoll_comm **comm)
{
    struct word word = word_of(name);
    unsigned which = word_is(word, "world")   ? PREBUILT_WORLD
                     : word_is(word, "node")  ? PREBUILT_NODE
                     : word_is(word, "cross") ? PREBUILT_CROSS
                                              : mesh_find(&context->table->mesh, name);
    int result;

    if (which == 0)
        return name_reject(context, name, origin);
    if (!context->comms.prebuilt[which]) {
        if ((result = prebuilt_make(context, which, name)) < 0)
            return result;
        context->comms.prebuilt[which]->prebuilt = true;
    }
    *comm = context->comms.prebuilt[which];
    return GCOLL_OK;
}
