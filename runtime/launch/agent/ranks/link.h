/* Links: the TCP sockets that carry the streams (proto/stream.h) between a rank here and a rank
 * elsewhere. A pair has a stream for each epoch and lane, and the agent is its monitor.
 *
 * The agent dials for its ranks, so that a sleeping rank holds nobody up. It dials the peer's
 * agent, and after the handshake each agent passes the socket to its rank and keeps a copy. If both
 * dial at once, the lower rank's socket is kept.
 *
 * Closing a link loses nothing, so there is one remedy for everything. A link is closed when it is
 * reset or stalls, when its rail goes down or its own rail comes back, and when its descriptor is
 * needed for another. Whichever end has something to send then dials again, over any rail. */
#pragma once

#include "launch/agent/ranks/path.h"
#include "proto/message.h"

struct links {
    const struct step *step;
    struct handshake *handshake;
    struct tasks *tasks;
    struct paths paths;
    void *by_key;
    LIST_HEAD(, link) all;
    TAILQ_HEAD(, link) open;        /* the next to be considered for closing first */
    TAILQ_HEAD(, link) waiting;     /* for their turn to dial */
    int budget, descriptors, dials; /* the descriptors include those of the dials */
    uint64_t last_serial;
    struct timer tick, admission;
    int64_t ticked_ms;
    int preconnecting;
    struct timer *preconnected;
};

void links_init(struct links *links, struct port_states *ports, struct tasks *tasks);

/* Takes a program's MESSAGE_LINK_WANTED or MESSAGE_LINK_TAKEN. */
void link_take_message(struct links *links, struct rank *rank, const struct message *message);

/* Takes any event. */
void links_take_event(struct links *links, const struct event *event);

/* Opens the links that the prebuilt communicators use first. Sets `done`, so that it is due when
 * they are open, or after a moment at most. */
void links_preconnect(struct links *links, struct timer *done);

/* Maps the pool of a program that has just attached, in its epoch's memory, and gives the program
 * the links that have opened. */
void links_attach(struct links *links, struct rank *rank, int memory_fd);

/* The rank's program or its task has ended. Its links stay until their backlogs have arrived. */
void links_retire(struct rank *rank);

/* Whether all that ended programs wrote has arrived, or never will. */
bool links_have_drained(struct links *links);

/* Adds what the open links have sent. That of closed ones is in the port states. */
void links_add_use(const struct links *links, struct port_use by_rail[MAX_RAILS]);
