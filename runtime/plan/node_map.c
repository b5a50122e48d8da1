/* Builds and checks the node map, and describes a node's networks for error messages. */
#include "plan/node_map.h"

#include <arpa/inet.h>
#include <stdlib.h>

static uint32_t first_rank_of(const struct nodeinfo *nodeinfo)
{
    return nodeinfo_ranks(nodeinfo)[0].rank;
}

static int nodeinfo_compare(const void *first, const void *second)
{
    return (int)first_rank_of(*(const struct nodeinfo *const *)first) -
           (int)first_rank_of(*(const struct nodeinfo *const *)second);
}

static int nodeinfos_count(struct node_map *node_map, const char *nodeinfos, size_t size,
                           struct error *error)
{
    for (size_t at = 0; at < size; node_map->node_count++) {
        const struct nodeinfo *nodeinfo = (const struct nodeinfo *)(nodeinfos + at);

        if (nodeinfo_check(nodeinfo, size - at, error) < 0)
            return -1;
        at += nodeinfo->bytes;
        node_map->rank_count += nodeinfo->rank_count;
        if (node_map->node_count == MAX_NODES || node_map->rank_count > MAX_RANKS)
            return error_set(error, "gcoll takes at most %d nodes and %d tasks in a step",
                             MAX_NODES, MAX_RANKS);
    }
    return node_map->node_count ? 0 : error_set(error, "the exchange brought no node infos");
}

static int ranks_check(const struct node_map *node_map, struct error *error)
{
    bool *seen = calloc(node_map->rank_count, sizeof(bool));
    int result = seen ? 0 : error_set(error, "out of memory");

    for (int node = 0; node < node_map->node_count && result == 0; node++) {
        const struct nodeinfo *nodeinfo = node_map->nodeinfos[node];

        for (int i = 0; i < nodeinfo->rank_count && result == 0; i++) {
            uint32_t rank = nodeinfo_ranks(nodeinfo)[i].rank;

            if (rank >= (uint32_t)node_map->rank_count || seen[rank])
                result = error_set(error,
                                   "node %s claims rank %u, which does not fit a step of %d; "
                                   "leave SLURM_PROCID as Slurm sets it",
                                   nodeinfo->name, rank, node_map->rank_count);
            else
                seen[rank] = true;
        }
    }
    free(seen);
    return result;
}

static int nodes_check(const struct node_map *node_map, struct error *error)
{
    for (int node = 0; node < node_map->node_count; node++)
        if (node_map->nodeinfos[node]->problem)
            return error_set(
                error, "on node %s, %s", node_map->nodeinfos[node]->name,
                nodeinfo_string(node_map->nodeinfos[node], node_map->nodeinfos[node]->problem));
    for (int node = 1; node < node_map->node_count; node++)
        if (node_map->nodeinfos[node]->ranks_per_task != node_map->nodeinfos[0]->ranks_per_task)
            return error_set(error,
                             "--gcoll-workers gives %u workers to a task on %s, and %u on %s; give "
                             "all tasks equally many GPUs, or give a number",
                             node_map->nodeinfos[0]->ranks_per_task, node_map->nodeinfos[0]->name,
                             node_map->nodeinfos[node]->ranks_per_task,
                             node_map->nodeinfos[node]->name);
    for (int node = 1; node < node_map->node_count; node++)
        if (node_map->nodeinfos[node]->settings_id != node_map->nodeinfos[0]->settings_id)
            return error_set(error,
                             "nodes %s and %s have different tuning tables or settings; give "
                             "them the same tuning file and gcoll.conf",
                             node_map->nodeinfos[0]->name, node_map->nodeinfos[node]->name);
    return 0;
}

int node_map_init(struct node_map *node_map, const void *nodeinfos, size_t size,
                  struct error *error)
{
    const char *next = nodeinfos;

    *node_map = (struct node_map){ 0 };
    if (nodeinfos_count(node_map, nodeinfos, size, error) < 0)
        return -1;
    if (!(node_map->nodeinfos = calloc(node_map->node_count, sizeof(*node_map->nodeinfos))))
        return error_set(error, "out of memory");
    for (int node = 0; node < node_map->node_count; node++) {
        node_map->nodeinfos[node] = (const struct nodeinfo *)next;
        next += node_map->nodeinfos[node]->bytes;
    }
    qsort(node_map->nodeinfos, node_map->node_count, sizeof(*node_map->nodeinfos),
          nodeinfo_compare);
    return nodes_check(node_map, error) < 0 ? -1 : ranks_check(node_map, error);
}

void node_map_destroy(struct node_map *node_map)
{
    free(node_map->nodeinfos);
}

int node_map_find(const struct node_map *node_map, uint32_t first_rank)
{
    for (int node = 0; node < node_map->node_count; node++)
        if (first_rank_of(node_map->nodeinfos[node]) == first_rank)
            return node;
    return -1;
}

void port_address_text(const struct nodeinfo_port *port, struct address address,
                       char text[ADDRESS_TEXT_BYTES])
{
    inet_ntop(port->family == PORT_IPV4 ? AF_INET : AF_INET6, address.bytes, text,
              ADDRESS_TEXT_BYTES);
}

static void nodeinfo_describe(const struct nodeinfo *nodeinfo, bool offer, struct error *error)
{
    enum {
        MAX_LISTED = 10
    };
    char address[ADDRESS_TEXT_BYTES];
    int listed = 0;

    error_append(error, "%s (", nodeinfo->name);
    for (int i = 0; i < nodeinfo->port_count && listed <= MAX_LISTED; i++) {
        const struct nodeinfo_port *port = &nodeinfo_ports(nodeinfo)[i];

        if (port->family == PORT_NO_ADDRESS)
            continue;
        error_append(error, "%s%s", listed ? ", " : "",
                     listed < MAX_LISTED ? nodeinfo_string(nodeinfo, port->name) : "...");
        if (listed++ == MAX_LISTED)
            break;
        port_address_text(port, address_masked(port->address, port->prefix), address);
        if (port->family != PORT_FABRIC)
            error_append(error, " %s/%d", address, port->prefix);
        if (offer && port->family != PORT_FABRIC && port->rdma)
            error_append(error, " %s", nodeinfo_string(nodeinfo, port->rdma));
        if (port->state == PORT_DOWN || (port->state != PORT_USABLE && !offer))
            error_append(error, port->state == PORT_DOWN ? " down" : " excluded");
    }
    error_append(error, "%s)", listed ? "" : "no addresses");
}

void node_map_describe(const struct node_map *node_map, int node, struct error *error)
{
    nodeinfo_describe(node_map->nodeinfos[node], false, error);
}

void node_map_offer(const struct node_map *node_map, int node, struct error *error)
{
    nodeinfo_describe(node_map->nodeinfos[node], true, error);
}
