/* The step table: what every rank knows about the step. It lists the ranks, nodes, rails and tuning
 * rules. Each agent builds it in sealed memory, alike but for what concerns its own node, and ranks
 * map it. It holds no secret. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/mesh.h"
#include "util/bounds.h"
#include "util/locality.h"

struct table_rank {
    uint32_t node;
    uint16_t local; /* its index among the node's ranks */
    uint16_t task;  /* the Slurm task that it runs in, as an index among the node's tasks */
    uint64_t rails; /* those nearest to the rank */
    struct locality locality; /* known only on the rank's own node */
};

struct table_node {
    uint32_t first, count; /* its ranks, as a range of table_order() */
    uint32_t cpus;         /* how many its ranks have between them */
    uint32_t reserved;
    uint64_t rails; /* those that work there */
    char name[NODE_NAME_BYTES];
};

/* One row of a tuning table: on this layout, up to this size, use this algorithm. */
struct tuning_rule {
    char collective[16];
    char algorithm[ALGORITHM_NAME_BYTES];
    uint32_t nodes, ranks_per_node, rails, reserved;
    uint64_t max_bytes;
};

#define VERBS_MODULE "transport_verbs.so"
#define OFI_MODULE "transport_ofi.so"

enum fabric_kind {
    FABRIC_NONE,
    FABRIC_VERBS,
    FABRIC_OFI
};

enum {
    TRANSPORT_NAME_BYTES = PROVIDER_NAME_BYTES + 8
};

struct table_port {
    char name[72], device[64], pci[24]; /* the last two may be empty */
    uint32_t number;                    /* on the RDMA device */
    uint32_t family;                    /* AF_UNSPEC if it has no IP address */
    uint8_t address[16];
};

/* The fabric's rails are numbered on their own, and TCP keeps its rails beside them. */
struct table_fabric {
    uint32_t kind, required;
    uint32_t peer_timeout_ms;
    uint8_t traffic_class, service_level;
    uint16_t partition_key; /* 0 for the first of which the port is a full member */
    char name[TRANSPORT_NAME_BYTES], provider[PROVIDER_NAME_BYTES];
    struct table_port ports[MAX_RAILS]; /* this node's */
    uint64_t backup;  /* rails of the next medium, which every node has beside those below */
    uint64_t rails[]; /* each rank's nearest, then those that work on each node */
};

struct step_table {
    uint32_t rank_count, node_count, rule_count, log_level;
    uint64_t bytes;
    uint64_t id; /* communicator IDs derive from it */
    uint64_t ranks_offset, nodes_offset, order_offset, rules_offset;
    uint32_t rail_mbps[MAX_RAILS];
    uint32_t collective_timeout_ms, progress_thread;
    char algorithm[128];
    struct mesh mesh;
    char mesh_problem[508]; /* why an inherited mesh does not fit */
    char nccl_prebuild[256];
    uint32_t link_budget; /* how many links the agent of any node may keep open */
    uint32_t reserved;
    uint64_t fabric_offset; /* 0 if data between nodes goes over TCP */
};

_Static_assert(sizeof(struct table_rank) == 24 && sizeof(struct table_node) == 88 &&
                   sizeof(struct tuning_rule) == 72 && sizeof(struct step_table) == 1528,
               "the table's format changed");

static inline struct table_rank *table_ranks(const struct step_table *table)
{
    return (struct table_rank *)((char *)table + table->ranks_offset);
}

static inline struct table_node *table_nodes(const struct step_table *table)
{
    return (struct table_node *)((char *)table + table->nodes_offset);
}

/* All ranks, node by node. */
static inline uint32_t *table_order(const struct step_table *table)
{
    return (uint32_t *)((char *)table + table->order_offset);
}

static inline struct tuning_rule *table_rules(const struct step_table *table)
{
    return (struct tuning_rule *)((char *)table + table->rules_offset);
}

static inline struct table_node *table_node_of(const struct step_table *table, int rank)
{
    return &table_nodes(table)[table_ranks(table)[rank].node];
}

/* NULL if there is none. */
static inline struct table_fabric *table_fabric(const struct step_table *table)
{
    return table->fabric_offset ? (struct table_fabric *)((char *)table + table->fabric_offset)
                                : NULL;
}

/* A header with the counts, offsets and size filled in. */
struct step_table table_header(uint32_t rank_count, uint32_t node_count, uint32_t rule_count);

/* Makes room in such a header for a fabric. */
void table_header_add_fabric(struct step_table *table);

/* The links that a node's agent may keep open. The rest of its files are for its ranks and its
 * tree, and for links that are opening or closing. */
uint32_t table_link_budget(uint32_t file_limit, uint32_t ranks);

/* The rails between two ranks on different nodes, and the one of them that is opened first. Both
 * ends get the same answers. */
uint64_t table_pair_rails(const struct step_table *table, int a, int b);
int table_pair_first_rail(const struct step_table *table, int a, int b);
uint64_t table_pair_fabric_rails(const struct step_table *table, int a, int b);
