/* The grid of ranks that --gcoll-mesh describes. The last axis varies fastest. */
#pragma once

#include <stdint.h>

#include "util/bounds.h"
#include "util/error.h"

struct mesh {
    uint32_t axis_count;
    struct mesh_axis {
        char name[AXIS_NAME_BYTES];
        uint32_t size; /* 0 stands for `*` until mesh_fit() */
    } axes[MAX_MESH_AXES];
};

int mesh_parse(const char *text, struct mesh *mesh, struct error *error);

/* Checks the mesh against the task count, and fills in the `*`. */
int mesh_fit(struct mesh *mesh, uint32_t tasks, struct error *error);

/* The axes in a name such as "tp+dp", a bit each; 0 if the mesh has no such name. */
unsigned mesh_find(const struct mesh *mesh, const char *name);

int mesh_group_size(const struct mesh *mesh, unsigned axes);

/* The index-th of the ranks that differ from `rank` only along `axes`. */
int mesh_group_member(const struct mesh *mesh, unsigned axes, int rank, int index);
