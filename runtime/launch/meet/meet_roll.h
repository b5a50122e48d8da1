/* gcoll-meet's account of the agents that have shown the ticket. */
#pragma once

#include "proto/meeting_record.h"

struct caller {
    struct wire wire;
    TAILQ_ENTRY(caller) others; /* strangers, or the roll */
    bool enrolled, has_left;
    struct meeting_hello hello;
    struct nodeinfo *nodeinfo;
};

TAILQ_HEAD(caller_list, caller);

/* Keeps the caller for good, unless its node has come already. */
bool roll_enrol(struct caller *caller, const void *hello, size_t bytes);

void roll_hear(struct caller *caller, uint32_t kind, void *data, size_t bytes);

/* Its connection has closed. True once the meeting has no more to do. */
bool roll_lose(struct caller *caller);

/* Ends the launch on every node, also on those that come later. */
void roll_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
