/* Phases in which each of a node's first members owns a part of the data: of the vector, or in an
 * allgather or reduce-scatter its block. A part travels in the hierarchy's tree whose root is its
 * owner, so all members work at once, and a part crosses each boundary once.
 *
 * Parts are cut into chunks that fit a slot of shared memory. A round takes a few chunks through
 * one level. So the children of a member read one copy, and their operands meet in one pass. */
#pragma once

#include "algo/schedule.h"

/* Reduces each part of the input into its owner's `own`. The phase uses parts_scratch() elements
 * of scratch from `scratch_offset` on. */
void parts_reduce_add(struct schedule *schedule, struct group group, int parts, struct span own,
                      size_t scratch_offset);

/* Gives every member each owner's part of the output. */
void parts_share_add(struct schedule *schedule, struct group group, int parts);

/* For parts of `count` elements in all. */
size_t parts_scratch(const struct shape *shape, size_t count);
