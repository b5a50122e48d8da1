/* The sender's end of a socket: connects, sends the hello and reads the reply (handshake.h). */
#pragma once

#include "nccl_net/handshake.h"
#include "nccl_net/monitor.h"
#include "nccl_net/rails.h"

struct net_dial {
    struct net_watch watch; /* its fd is -1 while there is no socket */
    struct net_hello hello;
    bool greeted;
    int64_t deadline_ms;
};

/* The caller has set the hello and the watch's callback. A `cautious` socket sends only packets so
 * small that they pass a wrong MTU. Returns EINPROGRESS, or the errno of a failure. */
int net_dial_start(struct net_dial *dial, const struct net_rail *rail,
                   const union socket_address *address, uint16_t port, bool cautious);

/* Call this when the watch is ready, and at each tick. Returns 0 with the reply, EINPROGRESS, or
 * the errno of a failure. */
int net_dial_advance(struct net_dial *dial, struct net_reply *reply);

/* Whether only the peer's process has yet to answer. It may be stopped, so that has no deadline. */
bool net_dial_has_arrived(const struct net_dial *dial);

/* Resets the socket, if there is one. The receiver then waits for the next. */
void net_dial_abort(struct net_dial *dial);

/* Closes the socket, if there is one, which tells the receiver that the flow has ended. */
void net_dial_finish(struct net_dial *dial);
