/* The agent's TCP sockets. Each is bound to a rail's address, and if need be to its NIC, so that
 * traffic takes that rail. */
#pragma once

#include "launch/agent/step.h"
#include "util/socket.h"

/* Begins to connect to a port of a node, over a rail that both have. Returns -1 with errno. Packets
 * are so small that they pass a wrong MTU if the rail is known to have one, or if `cautious`. */
int route_connect(const struct step *step, int node, int rail, uint16_t port, bool cautious);

/* Whether a socket that binds no address would take the rail to that node as well. */
bool route_is_default(const struct step *step, int node, int rail);

/* Whether that node's port on the rail has answered ARP. False for a routed or an IPv6 rail. */
bool route_is_resolved(const struct step *step, int node, int rail);

/* The interface for socket_tie() on that rail; NULL unless tying is both needed and safe. */
const char *route_tie(const struct step *step, uint32_t rail);
