/* The named communicators: world, node, cross, and the axes of the mesh. Each is worked out on
 * first use from the step table alone, so getting one needs no communication. */
#pragma once

#include "core/comm.h"

/* `origin` follows an unknown name in the error message. */
int prebuilt_get(struct context *context, const char *name, const char *origin, gcoll_comm **comm);
