/* Remembers and probes paths, and words what the user is told of them. */
#include "nccl_net/path.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdlib.h>
#include <sys/param.h>

#include "util/bits.h"
#include "util/clock.h"
#include "util/log.h"

enum {
    PROBE_INTERVAL_MS = 800,
    /* A path that passes its probe and soon fails again rests twice as long each time. */
    MAX_REST_DOUBLINGS = 4,
    FORGET_MS = 60000,
};

static LIST_HEAD(, net_node) nodes;
/* For each rail, the one path of which the user has been told. */
static const struct net_path *told[MAX_RAILS];

static int rail_of(const struct net_path *path)
{
    return (int)(path - path->node->paths);
}

/* Not through NCCL's logger, which is silent by default and keeps a warning as the last error. */
static void path_tell(const struct net_path *path, const char *state)
{
    log_write(&(struct log){ .level = LEVEL_WARN }, LEVEL_WARN,
              "NCCL's path from port %s on %s to %s %s", net_rails.each[rail_of(path)].interface,
              net_rails.host, path->node->name, state);
}

void net_path_fail(struct net_node *node, int rail)
{
    struct net_path *path = &node->paths[rail];
    struct net_node_user *user;
    int64_t now_ms = clock_ms();

    if (bits_have(node->down, rail))
        return;
    node->down |= bit(rail);
    path->relapses = path->down_ms && now_ms - path->down_ms < FORGET_MS
                         ? MIN(path->relapses + 1, MAX_REST_DOUBLINGS)
                         : 0;
    path->down_ms = now_ms;
    path->due_ms = now_ms + (PROBE_INTERVAL_MS << path->relapses) / 2;
    path->bypassed = path->bypassed_earlier = false;
    LIST_FOREACH (user, &node->users, others)
        net_ticker_start(&user->ticker);
}

void net_path_bypass(struct net_node *node, int rail, int taken)
{
    node->paths[rail].bypassed = true;
    node->paths[rail].passes_small_packets = taken == rail;
}

/* The user hears of a path only when it fails although the node is known to be there. */
static void probe_settle(struct net_path *path, int cause)
{
    int rail = rail_of(path);

    if (cause == EINPROGRESS)
        return;
    net_dial_abort(&path->probe);
    net_ticker_stop(&path->ticker);
    if (cause == 0) {
        path->node->down &= ~bit(rail);
        if (told[rail] == path) {
            path_tell(path, "works again");
            told[rail] = NULL;
        }
    } else if (!bits_have(path->node->down, rail)) {
        /* A link to the port stands, so a refusal is the network's. The other causes say that one
         * of the two processes lacks something. */
        if (net_path_is_at_fault(cause) || cause == ECONNREFUSED)
            net_path_fail(path->node, rail);
    } else if (path->bypassed_earlier && !told[rail]) {
        path_tell(path, path->passes_small_packets
                            ? "passes only small packets; check the MTU of its switches"
                            : "is down; its traffic has moved to the other rails");
        told[rail] = path;
    }
}

static void probe_tick(struct net_ticker *ticker)
{
    struct net_path *path = container_of(ticker, struct net_path, ticker);

    probe_settle(path, net_dial_advance(&path->probe, &(struct net_reply){ 0 }));
}

static void probe_ready(struct net_watch *watch, uint32_t events)
{
    (void)events;
    probe_tick(&container_of(watch, struct net_path, probe.watch)->ticker);
}

void net_path_check(struct net_node *node, int rail, uint16_t port)
{
    struct net_path *path = &node->paths[rail];
    int64_t now_ms = clock_ms();

    if (path->ticker.running || now_ms < path->due_ms)
        return;
    path->due_ms = now_ms + PROBE_INTERVAL_MS;
    path->bypassed_earlier = path->bypassed;
    net_ticker_start(&path->ticker);
    probe_settle(path,
                 net_dial_start(&path->probe, &net_rails.each[rail], &path->address, port, false));
}

static struct net_node *node_find(uint64_t rails, const union socket_address *addresses)
{
    struct net_node *node;

    LIST_FOREACH (node, &nodes, others) {
        uint64_t same = node->known & rails;

        while (same && !memcmp(&node->paths[bits_first(same)].address.ipv6,
                               &addresses[bits_first(same)].ipv6, sizeof(addresses->ipv6)))
            same &= same - 1;
        if (node->known & rails && !same)
            return node;
    }
    return NULL;
}

struct net_node *net_node_get(uint64_t rails, const union socket_address *addresses)
{
    struct net_node *node = node_find(rails, addresses);
    const union socket_address *first = &addresses[bits_first(rails)];

    if (!node) {
        if (!(node = calloc(1, sizeof(*node) + net_rails.count * sizeof(node->paths[0]))))
            return NULL;
        if (!inet_ntop(first->any.sa_family == AF_INET ? AF_INET : AF_INET6,
                       first->any.sa_family == AF_INET ? (const void *)&first->ipv4.sin_addr
                                                       : &first->ipv6.sin6_addr,
                       node->name, sizeof(node->name)))
            node->name[0] = '\0';
        LIST_INSERT_HEAD(&nodes, node, others);
    }
    for (uint64_t fresh = rails & ~node->known; fresh; fresh &= fresh - 1)
        node->paths[bits_first(fresh)] =
            (struct net_path){ node, addresses[bits_first(fresh)],
                               .probe.watch = { -1, .ready = probe_ready },
                               .ticker.tick = probe_tick };
    node->known |= rails;
    return node;
}

void net_node_name(struct net_node *node, const struct net_reply *reply)
{
    memset(node->name, 0, sizeof(node->name));
    for (int i = 0; i < NET_HOST_BYTES && isgraph((unsigned char)reply->host[i]); i++)
        node->name[i] = reply->host[i];
}
