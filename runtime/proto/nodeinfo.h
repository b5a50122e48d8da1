/* The node info: all that the other nodes need to know of a node, exchanged at launch. It is one
 * block, used as it arrives: this header, the ranks, the ports, each rank's distance to each port,
 * and the texts. `ports` are network interfaces, not TCP ports. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "util/bounds.h"
#include "util/error.h"

enum {
    NODEINFO_MAGIC = 0x67636431,
    KEY_BYTES = 32,
    RELEASE_BYTES = 16
};

/* An offset into the node info's texts; 0 is the empty one. */
typedef uint32_t nodeinfo_text;

struct nodeinfo {
    /* These four stay in every release, so that a node with another release can be named. */
    uint32_t magic, bytes;
    char release[RELEASE_BYTES];
    char name[NODE_NAME_BYTES];

    uint8_t public_key[KEY_BYTES]; /* of the node's agent, made for this step */
    uint64_t settings_id;          /* of what all nodes must have alike */
    uint64_t matched_terms;        /* of the rail filter, a bit each */
    uint32_t cpus;                 /* that its ranks have between them */
    uint32_t file_limit;           /* the agent's hard limit on open files */
    uint32_t ranks_per_task;       /* task t has the ranks from t times this on */
    uint16_t rank_count, port_count;
    uint16_t agent_port, master_port, coordinator_port;
    uint8_t gpus_hidden;   /* 1 if a task cannot see the GPU of another */
    uint8_t modules;       /* installed transport modules: a bit for each enum fabric_kind */
    nodeinfo_text warning; /* lines for the user */
    nodeinfo_text problem; /* why the node cannot take part; it then has no ports */
};

/* In ascending order. */
struct nodeinfo_rank {
    uint32_t rank;
    nodeinfo_text cpus, numa, gpus; /* lists, with commas */
};

enum port_family {
    PORT_NO_ADDRESS,
    PORT_IPV4,
    PORT_IPV6,
    PORT_FABRIC
};

enum port_kind {
    PORT_ETHERNET,
    PORT_INFINIBAND,
    PORT_ROCE,
    PORT_SLINGSHOT,
    PORT_EFA,
    PORT_OMNIPATH,
    PORT_UNKNOWN,
    PORT_KINDS
};

/* A node info holds the states up to PORT_LESSER. The rest come from rail matching. */
enum port_state {
    PORT_USABLE,
    PORT_DOWN,
    PORT_EXCLUDED,
    PORT_UNADDRESSED,
    PORT_FORBIDDEN, /* its device file may not be opened */
    PORT_LESSER,    /* the machine has NICs of a better kind */
    PORT_DUPLICATE,
    PORT_INTERNAL,
    PORT_ALONE,
    PORT_SILENT,
    PORT_SPLIT,
    PORT_LOSSY,
    PORT_OUTRANKED,
    PORT_SLOW,
    PORT_AUXILIARY,
    PORT_SAME_LINK,
    PORT_STATES
};

enum {
    PORT_ROUTED = 1 << 0,        /* it may be reached from outside its subnet */
    PORT_SHARES_SUBNET = 1 << 1, /* another NIC of this node is in the same subnet */
    PORT_HAS_LINK_LOCAL = 1 << 2,
    PORT_STRICT_ARP =
        1 << 3, /* it answers only for its own address, so a socket may be tied to it */
    PORT_SOURCE_ROUTED = 1 << 4, /* the site routes by source address */
    PORT_TUNNEL = 1 << 5,
    PORT_FLOATING = 1 << 6, /* on lo or a dummy interface, so that no NIC is its own */
    PORT_FIRST = 1 << 7,    /* the address that a library takes when it is given the interface */
    PORT_PRIMARY = 1 << 8,  /* the address by which the node talks to srun */
    PORT_WIRELESS = 1 << 9,
    PORT_IN_VRF = 1 << 10,
    PORT_SOFT_RDMA = 1 << 11,   /* its RDMA device is the kernel's software, rxe or siw */
    PORT_RDMA_DENIED = 1 << 12, /* its RDMA device may not be opened, so it is only for TCP */
    PORT_BY_GPU = 1 << 13, /* behind a GPU's PCI switch, on a node where every GPU has such a NIC */
    PORT_ASKED_FOR = 1 << 14, /* --gcoll-rails names it */
    PORT_LEFT_OUT = 1 << 15,  /* --gcoll-rails leaves it out, whatever its state */
};

/* IPv4 uses the first four bytes. */
struct address {
    uint8_t bytes[16];
};

/* One address of an interface, or one port of a fabric that has none. */
struct nodeinfo_port {
    struct address address;
    union {
        struct address link_local;
        /* Of a fabric's port. */
        struct {
            uint32_t manager_lid; /* of its subnet manager; 0 if it has none */
            uint8_t manages;      /* 1 if that manager runs on this port */
        };
    };
    nodeinfo_text name, rdma, pci;
    uint32_t mbps; /* 0 if unknown */
    uint8_t family, prefix, kind, state;
    uint8_t link; /* equal for the ports of one physical link; ascends in PCI order */
    uint8_t reserved;
    uint16_t flags;
};

_Static_assert(sizeof(struct nodeinfo) == 168 && sizeof(struct nodeinfo_rank) == 16 &&
                   sizeof(struct nodeinfo_port) == 56,
               "the node info's format changed");

static inline struct nodeinfo_rank *nodeinfo_ranks(const struct nodeinfo *nodeinfo)
{
    return (struct nodeinfo_rank *)(nodeinfo + 1);
}

static inline struct nodeinfo_port *nodeinfo_ports(const struct nodeinfo *nodeinfo)
{
    return (struct nodeinfo_port *)(nodeinfo_ranks(nodeinfo) + nodeinfo->rank_count);
}

/* [local rank * port_count + port]; smaller is nearer. */
static inline uint8_t *nodeinfo_distances(const struct nodeinfo *nodeinfo)
{
    return (uint8_t *)(nodeinfo_ports(nodeinfo) + nodeinfo->port_count);
}

static inline char *nodeinfo_string(const struct nodeinfo *nodeinfo, nodeinfo_text text)
{
    return (char *)nodeinfo_distances(nodeinfo) +
           (size_t)nodeinfo->rank_count * nodeinfo->port_count + text;
}

/* Checks a node info from elsewhere, which begins `size` bytes that are aligned to 8. */
int nodeinfo_check(const void *data, size_t size, struct error *error);

/* Builds a node info. Adding a text may move the block, so take pointers into it afresh. */
struct nodeinfo_draft {
    struct nodeinfo *nodeinfo; /* NULL once memory has run out */
    size_t used, room;
};

void nodeinfo_draft_begin(struct nodeinfo_draft *draft, const char *name, int rank_count,
                          int port_count);
nodeinfo_text nodeinfo_draft_text(struct nodeinfo_draft *draft, const char *text);

/* The caller frees the result. NULL if memory ran out. */
struct nodeinfo *nodeinfo_draft_end(struct nodeinfo_draft *draft);
