/* The TCP transport, between ranks on different nodes.
 *
 * An endpoint has a link (a socket) on each rail of the pair, which the agent opens on request. A
 * link carries fragments, each a struct frame and its payload. Ordered and short messages take the
 * link that opened first; a large unordered message is striped over all open links. */
#pragma once

#include "transport/transport.h"

/* NULL without memory. */
struct transport *tcp_create(const struct transport_host *host);

/* The rail of the link for ordered messages. Valid once anything has come from the peer. */
int tcp_ordered_rail(const struct endpoint *endpoint);
