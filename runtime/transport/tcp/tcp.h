/* The TCP transport, between ranks on different nodes.
 *
 * An endpoint has a lane for each rail of the pair. A lane is a stream (proto/stream.h) of
 * fragments, each a struct frame and its payload. Ordered and short messages take the first lane; a
 * large unordered message is striped over all.
 *
 * The agent is the streams' monitor. It gives a lane a link (a socket) on request, replaces one
 * that fails, if need be on another rail, and closes one that is idle. The transport only asks
 * again when it has something to send. */
#pragma once

#include "transport/transport.h"

/* NULL without memory. */
struct transport *tcp_create(const struct transport_host *host);
