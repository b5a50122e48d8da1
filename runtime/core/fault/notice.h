/* The bad news that this rank has had, oldest first. */
#pragma once

#include "proto/message.h"

struct notice {
    struct notice *next;
    enum message_kind kind;
    int code, rank;
    uint64_t comm;
    int64_t heard_ms;
    char text[];
};

extern struct notice *notices;

/* False without memory. */
bool notice_keep(const struct message *message);
