/* The faults that this rank has learnt of, oldest first: ranks that ended or cannot be reached,
 * lost nodes, and stragglers. They are kept to explain why a request cannot end. */
#pragma once

#include "proto/message.h"

struct fault {
    struct fault *next;
    enum message_kind kind;
    int code, rank;
    uint64_t comm;
    int64_t heard_ms;
    char text[];
};

extern struct fault *faults;

/* False if out of memory. */
bool fault_keep(const struct message *message);
