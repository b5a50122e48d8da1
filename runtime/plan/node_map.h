/* The node map: the node infos of all the nodes of a step, checked against each other. Nodes are
 * numbered by their lowest rank, so every agent numbers them alike. */
#pragma once

#include "config/rail_filter.h"

struct node_map {
    int node_count, rank_count;
    const struct nodeinfo **nodeinfos;
};

/* `nodeinfos` holds the node infos end to end, in any order, and must outlive the node map. */
int node_map_init(struct node_map *node_map, const void *nodeinfos, size_t size,
                  struct error *error);

/* Accepts a zeroed node map, and one for which node_map_init() failed. */
void node_map_destroy(struct node_map *node_map);

/* The node with this lowest rank, or -1. */
int node_map_find(const struct node_map *node_map, uint32_t first_rank);

/* Adds the node's name and networks to a sentence, as in "n1 (eth0 10.0.0.1/24, ib0 ...)". */
void node_map_describe(const struct node_map *node_map, int node, struct error *error);

/* Like node_map_describe(), but lists what --gcoll-rails could name, RDMA devices included. */
void node_map_offer(const struct node_map *node_map, int node, struct error *error);

enum {
    ADDRESS_TEXT_BYTES = 46
};

void port_address_text(const struct nodeinfo_port *port, struct address address,
                       char text[ADDRESS_TEXT_BYTES]);
