/* Chooses the entries of a port's GID table and partition key table that connections use. The
 * indices differ from node to node, so each node searches its own tables. */
#pragma once

#include <infiniband/verbs.h>

#include "proto/table.h"

/* Fills in one entry; not 0 if it is empty or cannot be read. */
typedef int gid_reader(void *source, int index, struct ibv_gid_entry *entry);

/* The RoCE v2 entry that has the port's address, or -1. */
int gid_find(const struct table_port *port, int entry_count, gid_reader *read, void *source,
             union ibv_gid *gid);

enum {
    PARTITION_MASK = 0x7fff /* a key's other bit says that the port is a full member */
};

/* The entry of the wanted partition, with full membership if there is such, or else -1. If none is
 * wanted, the first with full membership, or else 0. `read` gives an entry's key, or 0. */
int partition_find(uint16_t wanted, int entry_count, uint16_t (*read)(void *source, int index),
                   void *source);
