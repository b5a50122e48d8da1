/* The roll: gcoll-meet's list of the agents that have authenticated with the step's ticket.
 *
 * Once their tasks add up to the step's size, all are told that everyone is here. In the direct
 * exchange each agent sends its node info; the first node then gets them all, and every other
 * node gets its parent's public key. The first failure goes to all agents, and one of them is
 * told to print it. */
#pragma once

#include "proto/meeting_record.h"

struct caller {
    struct wire wire;
    TAILQ_ENTRY(caller) others; /* in the unauthenticated list, or on the roll */
    bool enrolled, has_left;
    struct meeting_hello hello;
    struct nodeinfo *nodeinfo;
};

TAILQ_HEAD(caller_list, caller);

/* Puts the connection on the roll for good. False if its node has come already, or the roll is
 * full. */
bool roll_enrol(struct caller *caller, const void *hello, size_t bytes);

void roll_hear(struct caller *caller, uint32_t kind, void *data, size_t bytes);

/* An enrolled agent's connection has closed. True once the meeting has no more to do. */
bool roll_lose(struct caller *caller);

/* Ends the launch on every node, also on those that come later. */
void roll_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
