/* The interface of a fabric's loadable module (verbs or libfabric). A module provides reliable
 * packets between registered buffers, and optionally RDMA reads. Order, flow control and striping
 * are libgcoll's. Calls come one at a time. */
#pragma once

#include <sys/queue.h>

#include "proto/table.h"
#include "util/module.h"

#define FABRIC_DRIVER_SYMBOL "gcoll_fabric_driver"

enum {
    FABRIC_ADDRESS_BYTES = 248,
    /* Sends and reads that are posted at once: on a connection, and on all those of a NIC. */
    FABRIC_CONNECTION_DEPTH = 64,
    FABRIC_NIC_DEPTH = 4096,
};

/* A module's own types begin with these. */
struct nic {
    size_t fragment_bytes; /* the largest payload of a packet, the same at both ends */
    int receive_count;     /* buffers to keep posted */
    int wake_fd; /* readable after `arm` once something has finished; -1 if it must be polled */
    bool locks;  /* registered memory counts against RLIMIT_MEMLOCK */
    bool reads;  /* it has `read`, and a program's memory may be registered */
};

struct region {
    uint64_t remote_key;
};

struct connection;

struct fabric_address {
    uint64_t length;
    _Alignas(8) uint8_t bytes[FABRIC_ADDRESS_BYTES];
};

/* One posted operation. */
struct work {
    void *context[8];  /* the module's while it is posted */
    size_t bytes;      /* that were received */
    const char *error; /* or NULL; valid for ever */

    /* Not for modules. */
    bool posted;
    void (*finished)(struct work *work);
    STAILQ_ENTRY(work) next;
};

/* A range of bytes within a registered region. */
struct sge {
    char *start;
    size_t bytes;
    struct region *region;
};

enum region_use {
    REGION_SENT,
    REGION_FILLED,
    REGION_EXPOSED /* peers read it by RDMA */
};

/* Functions that give an int give 0 or a negative errno, and -EAGAIN means "after a poll". */
struct fabric_driver {
    char release[MODULE_RELEASE_BYTES];
    size_t inject_bytes; /* up to here, a packet leaves without further polls */
    int descriptors;     /* that a connection may need */

    /* NULL, with errno and a phrase that says what failed. */
    struct nic *(*open)(const struct table_port *port, const char *provider, struct error *error);
    struct connection *(*prepare)(struct nic *nic, struct fabric_address *own, struct error *error);
    int (*connect)(struct connection *connection, const struct fabric_address *theirs,
                   struct error *error);
    /* Once this returns, no read on the connection stores anything more. */
    void (*disconnect)(struct connection *connection);

    /* Registers memory with the NIC. NULL with errno. */
    struct region *(*pin)(struct nic *nic, void *start, size_t bytes, enum region_use use);
    void (*unpin)(struct region *region);

    /* Posts a buffer for a packet from any peer. */
    int (*receive)(struct nic *nic, struct work *work, struct sge to);
    int (*send)(struct connection *connection, struct work *work, struct sge from);
    /* An RDMA read. With `fenced`, it begins only when the earlier reads have ended. */
    int (*read)(struct connection *connection, struct work *work, struct sge to, uint64_t from,
                uint64_t remote_key, bool fenced);

    /* Gives the number of operations that have finished. */
    int (*poll)(struct nic *nic, struct work **finished, int room);
    void (*arm)(struct nic *nic);
    void (*disarm)(struct nic *nic);
};
