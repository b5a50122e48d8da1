/* gcoll_comm_get() and the named communicators: world, node, cross, and the axes of the mesh. Each
 * is worked out on first use from the step table alone, so getting one needs no communication. */
#include <stdio.h>
#include <stdlib.h>

#include "core/comm.h"
#include "gpu/nccl/nccl_comm.h"
#include "util/bits.h"
#include "util/text.h"

/* Mesh communicators are numbered by their set of axes. */
enum {
    PREBUILT_WORLD = 1 << MAX_MESH_AXES,
    PREBUILT_NODE,
    PREBUILT_CROSS,
    PREBUILT_COUNT
};

static struct gcoll_comm *prebuilt[PREBUILT_COUNT];

/* `origin` follows the name in the error message. */
static int name_reject(const char *name, const char *origin)
{
    const struct mesh *mesh = &runtime.table->mesh;
    struct error known = { "" };

    if (runtime.table->mesh_problem[0])
        return fail(GCOLL_ERR_ARGUMENT, "there is no communicator '%.100s'%s, because %s", name,
                    origin, runtime.table->mesh_problem);
    for (uint32_t i = 0; i < mesh->axis_count; i++)
        error_append(&known, ", %s", mesh->axes[i].name);
    return fail(GCOLL_ERR_ARGUMENT,
                "there is no communicator '%.100s'%s; use world, node, cross%s%s", name, origin,
                known.text,
                mesh->axis_count == 0   ? ", or name axes with --gcoll-mesh"
                : mesh->axis_count == 1 ? ""
                                        : ", or axes joined by '+'");
}

static int node_members(int *members)
{
    const struct table_node *node = table_node_of(runtime.table, runtime.rank);

    for (uint32_t i = 0; i < node->count; i++)
        members[i] = (int)table_order(runtime.table)[node->first + i];
    return (int)node->count;
}

static int cross_members(int *members)
{
    const struct table_node *nodes = table_nodes(runtime.table);
    int size = 0;

    for (uint32_t i = 0; i < runtime.table->node_count; i++)
        if (nodes[i].count > (uint32_t)runtime.local)
            members[size++] = (int)table_order(runtime.table)[nodes[i].first + runtime.local];
    return size;
}

static int mesh_members(unsigned axes, int *members)
{
    int size = mesh_group_size(&runtime.table->mesh, axes);

    for (int i = 0; i < size; i++)
        members[i] = mesh_group_member(&runtime.table->mesh, axes, runtime.rank, i);
    return size;
}

static int prebuilt_make(unsigned which, const char *name)
{
    const struct step_table *table = runtime.table;
    uint64_t id = id_derive(table->id, which);

    if (which == PREBUILT_WORLD)
        return comm_make(id, name, NULL, (int)table->rank_count, &prebuilt[which]);
    int room = which == PREBUILT_NODE    ? runtime.local_count
               : which == PREBUILT_CROSS ? (int)table->node_count
                                         : mesh_group_size(&table->mesh, which);
    int *members = calloc(room, sizeof(int));

    if (!members)
        return fail_for_memory();
    int size = which == PREBUILT_NODE    ? node_members(members)
               : which == PREBUILT_CROSS ? cross_members(members)
                                         : mesh_members(which, members);

    return comm_make(id_derive(id, members[0]), name, members, size, &prebuilt[which]);
}

static int prebuilt_get(const char *name, const char *origin, gcoll_comm **comm)
{
    struct word word = word_of(name);
    unsigned which = word_is(word, "world")   ? PREBUILT_WORLD
                     : word_is(word, "node")  ? PREBUILT_NODE
                     : word_is(word, "cross") ? PREBUILT_CROSS
                                              : mesh_find(&runtime.table->mesh, name);
    int result;

    if (which == 0)
        return name_reject(name, origin);
    if (!prebuilt[which]) {
        if ((result = prebuilt_make(which, name)) < 0)
            return result;
        prebuilt[which]->prebuilt = true;
    }
    *comm = prebuilt[which];
    return GCOLL_OK;
}

static int prebuild_list(gcoll_comm **comms, int *count)
{
    struct word rest = word_of(runtime.table->nccl_prebuild), item;
    char name[sizeof(runtime.table->nccl_prebuild)];
    int result;

    while (word_split(&rest, ',', &item)) {
        int earlier = 0;

        if (item.length == 0)
            continue;
        snprintf(name, sizeof(name), "%.*s", item.length, item.start);
        if ((result = prebuilt_get(name, " for GCOLL_NCCL_PREBUILD", &comms[*count])) < 0)
            return result;
        while (comms[earlier] != comms[*count])
            earlier++;
        *count += earlier == *count;
    }
    return GCOLL_OK;
}

/* Once, begins to build the NCCL communicators that GCOLL_NCCL_PREBUILD lists. */
static int prebuild_begin(void)
{
    static bool begun;

    if (begun || !runtime.table->nccl_prebuild[0])
        return GCOLL_OK;
    gcoll_comm **comms = calloc(PREBUILT_COUNT, sizeof(*comms));
    int count = 0, result = comms ? prebuild_list(comms, &count) : fail_for_memory();

    if (result == GCOLL_OK)
        result = nccl_comms_prebuild(comms, count);
    else
        free(comms);
    begun = result == GCOLL_OK;
    return result;
}

int gcoll_comm_get(const char *name, gcoll_comm **comm)
{
    if (!name || !comm)
        return fail_for_null("gcoll_comm_get", name ? "the place for the result" : "the name");
    runtime_lock();
    int result = runtime_check();

    if (result == GCOLL_OK && (result = prebuild_begin()) == GCOLL_OK)
        result = prebuilt_get(name, "", comm);
    runtime_unlock();
    return result;
}
