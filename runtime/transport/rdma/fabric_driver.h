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
    int receive_count;     /* buffers to keep posted for all peers */
    /* Or, on a NIC that has no shared receive queue, for each connection: a power of two. */
    int connection_receive_count;
    int wake_fd; /* readable after `arm` once something has finished; -1 if it must be polled */
    bool locks;  /* registered memory counts against RLIMIT_MEMLOCK */
    bool reads;  /* it has `read`, and a program's memory may be registered */
    /* The peer's NIC answers for its rank, even one that does not poll: a send ends with an error
     * within seconds if it does not, and waits while the peer has no receive buffer posted. */
    bool acknowledges;
    const char *fault; /* an error that belonged to no operation; libgcoll logs and clears it */
};

struct region {
    uint64_t remote_key;
};

struct connection {
    /* Not for modules. */
    struct lane *lane; /* NULL once it is disconnected */
    struct rail *rail;
    int posted;
    struct receive_pool *receives; /* NULL if the NIC has a shared receive queue */
    const struct lane *attempt_of; /* if it was disconnected before it was up */
    int64_t disconnected_ms;
    TAILQ_ENTRY(connection) others;
};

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

/* Functions that give an int give 0 or a negative errno, and -EAGAIN means "after a poll". Those
 * that take an `error` set errno too, to ENETDOWN if the same call may succeed later. */
struct fabric_driver {
    char release[MODULE_RELEASE_BYTES];
    size_t inject_bytes; /* up to here, a packet leaves without further polls */
    int descriptors;     /* that a connection may need */
    int max_connections; /* for each NIC; 0 if a connection holds nothing worth giving back */

    /* NULL, with errno and a phrase that says what failed. */
    struct nic *(*open)(const struct table_port *port, const struct table_fabric *plan,
                        struct error *error);
    /* Optional. Reads the port's state and address again, which an outage may have changed. */
    int (*refresh)(struct nic *nic, const struct table_port *port, struct error *error);
    struct connection *(*prepare)(struct nic *nic, struct fabric_address *own, struct error *error);
    int (*connect)(struct connection *connection, const struct fabric_address *theirs,
                   struct error *error);
    /* Once this returns, no read on the connection stores anything more. What is posted still
     * finishes, though perhaps only when the network works again. */
    void (*disconnect)(struct connection *connection);
    /* Frees a disconnected connection, once all that was posted on it has been polled. */
    void (*release_connection)(struct connection *connection);

    /* Registers memory with the NIC. NULL with errno. */
    struct region *(*pin)(struct nic *nic, void *start, size_t bytes, enum region_use use);
    void (*unpin)(struct region *region);

    /* Posts a buffer for a packet from any peer. */
    int (*receive)(struct nic *nic, struct work *work, struct sge to);
    /* Posts one for the connection's peer, if there is a `connection_receive_count`. */
    int (*receive_on)(struct connection *connection, struct work *work, struct sge to);
    int (*send)(struct connection *connection, struct work *work, struct sge from);
    /* An RDMA read. With `fenced`, it begins only when the earlier reads have ended. */
    int (*read)(struct connection *connection, struct work *work, struct sge to, uint64_t from,
                uint64_t remote_key, bool fenced);

    /* Gives the number of operations that have finished. */
    int (*poll)(struct nic *nic, struct work **finished, int room);
    void (*arm)(struct nic *nic);
    void (*disarm)(struct nic *nic);
};
