/* Connects and tunes TCP sockets, alike for the agent and for NCCL's network plugin. A socket takes
 * a rail by being bound to the rail's address, and if need be tied to its NIC. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

/* The port has the same place in both families. */
union socket_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

/* Parses a numeric address of either family. */
bool socket_address_parse(const char *text, uint16_t port, union socket_address *address);

/* Begins to connect without blocking, and returns the socket, or -1 with errno. `own` and
 * `interface` may be NULL. `segment_bytes` limits the packets of both directions, unless it is 0.
 */
int socket_connect(const union socket_address *own, const char *interface,
                   const union socket_address *peer, int segment_bytes);

/* Makes the socket send and hear on that interface only. Does nothing for NULL. False if the
 * kernel refuses. */
bool socket_tie(int fd, const char *interface);

/* Sets TCP_NODELAY for small messages, and keepalive so that an idle connection fails once its
 * peer has been cut off for `peer_timeout_ms`. */
void socket_tune(int fd, uint32_t peer_timeout_ms);

void socket_option_set(int fd, int level, int name, int value);
