/* The node's rails as the NCCL network plugin sees them, and its logging. The rails come from the
 * environment; see proto/nccl_net_env.h. */
#pragma once

#include <errno.h>
#include <limits.h>
#include <net/if.h>
#include <string.h>

#include "nccl_net/abi.h"
#include "util/bounds.h"
#include "util/socket.h"
#include "util/tcp_port.h"

struct net_rail {
    int number;
    bool tied;
    uint32_t mbps, peer_timeout_ms;
    char interface[IF_NAMESIZE];
    char *pci_path; /* in sysfs; NULL for a virtual interface */
    union socket_address own;
};

extern struct net_rails {
    int count;
    struct net_rail each[MAX_RAILS]; /* NCCL's devices, in this order */
    struct port_range ports;         /* the site's, if it has set a range */
    char host[HOST_NAME_MAX + 1];
} net_rails;

extern net_logger *net_log;

#define net_fail(result, ...)                                                                      \
    (net_log(NET_LOG_WARN, ~0UL, __FILE__, __LINE__, "NET/gcoll: " __VA_ARGS__), (result))

static inline enum nccl_result net_fail_in_system(const char *action, const char *place)
{
    return net_fail(NCCL_SYSTEM_ERROR, "cannot %s on %s: %s", action, place,
                    errno == EMFILE ? "too many open files; raise `ulimit -Hn`" : strerror(errno));
}

enum nccl_result net_rails_read(void);

/* It is the same on all rails. */
static inline uint32_t net_peer_timeout_ms(void)
{
    return net_rails.each[0].peer_timeout_ms;
}

/* NULL if this node lacks the rail. */
static inline const struct net_rail *net_rail_find(int number)
{
    for (int i = 0; i < net_rails.count; i++)
        if (net_rails.each[i].number == number)
            return &net_rails.each[i];
    return NULL;
}

/* The last bytes of an address on the rail, which are all that differs between nodes. */
uint8_t *net_rail_suffix(union socket_address *address, size_t *bytes);

/* Begins to connect, with small packets if `cautious`. Returns -1 with errno. */
int net_rail_dial(const struct net_rail *rail, const union socket_address *address, uint16_t port,
                  bool cautious);

/* Sets up a socket that has passed the handshake, at either end. */
void net_rail_adopt(const struct net_rail *rail, int fd);

/* Listens on a tied rail, at the port of the socket `shared`. That one would answer a dial by the
 * subnet's first route, whose rail may be dead. Returns -1 with errno. */
int net_rail_listen(const struct net_rail *rail, int shared, uint16_t port);
