/* The bootstrap server: gcoll-meet's side of the meeting, whose records are in
 * proto/meeting_record.h.
 *
 * An agent checks in with a hello that proves that it knows the step's ticket. Once the agents'
 * tasks add up to the step's size, all are told that everyone is here. In the direct exchange each
 * agent sends its node info; the first node then gets them all, and every other node gets its
 * parent's public key. The first failure goes to all agents, and one of them is told to print it.
 */
#pragma once

#include "proto/meeting_record.h"

/* An agent's connection. Once the agent has checked in, this outlives the connection. */
struct member {
    struct server *server;
    struct wire wire;
    struct pending pending;
    bool checked_in, has_left;
    struct meeting_hello hello;
    struct nodeinfo *nodeinfo;
};

struct server {
    uint8_t ticket[TICKET_LETTERS], withdrawal_secret[TICKET_LETTERS];
    struct acceptor acceptor;
    void *by_rank, *by_name; /* search trees over the members' hellos */
    int member_count, connected, nodeinfo_count;
    uint64_t tasks, nodeinfo_bytes;
    struct meeting_failure failure;
    bool about_to_fail, failed, spoken;
    struct member *members[MAX_NODES];
};

/* `server` is zeroed but for its secrets. Stops the loop once all nodes have come and gone. */
void server_start(struct server *server, struct loop *loop, int listener);
