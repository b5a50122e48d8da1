/* Judges the user's GLOO_SOCKET_IFNAME or NCCL_SOCKET_IFNAME against the interfaces of the step's
 * nodes. Gloo needs every name of its list. NCCL needs one, and takes it as the beginning of a name
 * unless the list begins with "=". */
#pragma once

#include "plan/step_plan.h"

enum interface_reader {
    READER_GLOO,
    READER_NCCL
};

struct interface_verdict {
    bool is_unknown;  /* no node has any interface that the list names */
    int failing_node; /* the first on which the library would fail, or -1 */
};

struct interface_verdict interface_list_judge(enum interface_reader reader, const char *text,
                                              const struct node_map *node_map);
