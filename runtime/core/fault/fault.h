/* The bad news that this rank has had, oldest first. */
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

/* False without memory. */
bool fault_keep(const struct message *message);
