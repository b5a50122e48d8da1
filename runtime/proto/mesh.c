/* Parses --gcoll-mesh, fits the mesh to the step, and finds the ranks along its axes. */
#include "proto/mesh.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

#include "util/text.h"

static int axis_find(const struct mesh *mesh, struct word name)
{
    for (uint32_t i = 0; i < mesh->axis_count; i++)
        if (word_is(name, mesh->axes[i].name))
            return (int)i;
    return -1;
}

static int name_check(const struct mesh *mesh, struct word name, struct error *error)
{
    bool plain = name.length > 0 && name.length < AXIS_NAME_BYTES;

    for (int i = 0; i < name.length; i++)
        plain &= isalnum((unsigned char)name.start[i]) || strchr("_-", name.start[i]);
    if (!plain)
        return error_set(error, "'%.*s' is no axis name; use 1 to %d letters, digits, '_' or '-'",
                         name.length, name.start, AXIS_NAME_BYTES - 1);
    if (word_is(name, "world") || word_is(name, "node") || word_is(name, "cross"))
        return error_set(error, "'%.*s' is a prebuilt communicator; give the axis another name",
                         name.length, name.start);
    if (axis_find(mesh, name) >= 0)
        return error_set(error, "the axis '%.*s' is named twice; give each its own name",
                         name.length, name.start);
    return 0;
}

static int axis_add(struct mesh *mesh, struct word item, struct error *error)
{
    struct word name, size_text = item;
    long size = 0;

    word_split(&size_text, '=', &name);
    if (!size_text.start)
        return error_set(error, "'%.*s' has no size; write NAME=SIZE, as in dp=*,tp=4", item.length,
                         item.start);
    if (name_check(mesh, name, error) < 0)
        return -1;
    bool is_open = word_is(size_text, "*") || word_is(size_text, "-1"); /* as in a reshape */

    if (!is_open && (!word_to_number(size_text, MAX_RANKS, &size) || size == 0))
        return error_set(error, "the size in '%.*s' must be '*' or a number from 1 to %d",
                         item.length, item.start, MAX_RANKS);
    for (uint32_t i = 0; i < mesh->axis_count; i++)
        if (size == 0 && mesh->axes[i].size == 0)
            return error_set(error, "only one size may be '*' or -1; give the others as numbers");
    if (mesh->axis_count == MAX_MESH_AXES)
        return error_set(error, "a mesh has at most %d axes", MAX_MESH_AXES);
    memcpy(mesh->axes[mesh->axis_count].name, name.start, name.length);
    mesh->axes[mesh->axis_count++].size = (uint32_t)size;
    return 0;
}

int mesh_parse(const char *text, struct mesh *mesh, struct error *error)
{
    struct word rest = word_of(text), item;
    struct mesh parsed = { 0 };

    while (word_split(&rest, ',', &item))
        if (item.length > 0 && axis_add(&parsed, item, error) < 0)
            return -1;
    *mesh = parsed;
    return 0;
}

static void mesh_describe(const struct mesh *mesh, struct error *error)
{
    error_format(error, "the mesh ");
    for (uint32_t i = 0; i < mesh->axis_count; i++) {
        error_append(error, "%s%s=", i ? "," : "", mesh->axes[i].name);
        if (mesh->axes[i].size)
            error_append(error, "%u", mesh->axes[i].size);
        else
            error_append(error, "*");
    }
}

int mesh_fit(struct mesh *mesh, uint32_t tasks, struct error *error)
{
    struct mesh_axis *open_axis = NULL;
    double fixed = 1; /* eight large sizes overflow any integer */

    for (uint32_t i = 0; i < mesh->axis_count; i++) {
        if (mesh->axes[i].size)
            fixed *= mesh->axes[i].size;
        else
            open_axis = &mesh->axes[i];
    }
    if (mesh->axis_count == 0 || (!open_axis && fixed == tasks))
        return 0;
    if (open_axis && fixed <= tasks && tasks % (uint32_t)fixed == 0) {
        open_axis->size = tasks / (uint32_t)fixed;
        return 0;
    }
    mesh_describe(mesh, error);
    error_append(error, " needs %s%.0f tasks, but the step has %u; change --gcoll-mesh or -n",
                 open_axis ? "a multiple of " : "", fixed, tasks);
    return -1;
}

unsigned mesh_find(const struct mesh *mesh, const char *name)
{
    struct word rest = word_of(name), item;
    unsigned axes = 0;

    while (word_split(&rest, '+', &item)) {
        int axis = axis_find(mesh, item);

        if (axis < 0 || axes >> axis & 1)
            return 0;
        axes |= 1U << axis;
    }
    return axes;
}

int mesh_group_size(const struct mesh *mesh, unsigned axes)
{
    int size = 1;

    for (uint32_t i = 0; i < mesh->axis_count; i++)
        if (axes >> i & 1)
            size *= (int)mesh->axes[i].size;
    return size;
}

int mesh_group_member(const struct mesh *mesh, unsigned axes, int rank, int index)
{
    int member = 0, stride = 1;

    for (int i = (int)mesh->axis_count - 1; i >= 0; i--) {
        int size = (int)mesh->axes[i].size;

        if (axes >> i & 1) {
            member += index % size * stride;
            index /= size;
        } else {
            member += rank / stride % size * stride;
        }
        stride *= size;
    }
    return member;
}
