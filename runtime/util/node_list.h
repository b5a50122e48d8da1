/* Expands Slurm's short form for a list of nodes (a hostlist), as in "n[1-3,07],login". */
#pragma once

#include <stdbool.h>

/* Calls `visit` with each name, for at most MAX_NODES. False if the list is not of that form. */
bool node_list_each(const char *list, void (*visit)(const char *name, void *context),
                    void *context);
