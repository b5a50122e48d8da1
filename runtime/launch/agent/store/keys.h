/* One node's part of the store, as a state machine that knows no sockets.
 *
 * A hash gives each key an owner among the nodes. Requests travel to it in hops that are powers of
 * two, so a node talks to about 2 log N others, and the paths to one owner form a tree.
 *
 * - A read leaves a copy on each node of its path, also of a key that has no value. Later reads
 *   stop at the first copy, so a key that all ranks read costs its owner log N requests.
 * - The owner has all copies invalidated before it applies a write. So no read gives an older value
 *   than a write that has been answered. A node that waits for a value reads again then.
 * - A node has one request for a key on its way, and adds that queue behind it go on as one.
 *
 * Records between two nodes must arrive once and in order. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "proto/store.h"
#include "util/error.h"
#include "util/sealed.h"

#define NO_EPOCH UINT32_MAX /* as the first: the store has failed for good */

/* A rank's connection. */
struct store_client {
    uint32_t epoch;
    struct store_request *pending;
};

struct keys {
    int node, node_count;
    /* Neither may call back. The record lasts until they return. */
    void (*send)(struct keys *keys, int node, struct bytes record);
    void (*reply)(struct store_client *client, struct bytes record);

    void *by_name;
    LIST_HEAD(, store_entry) all;
    uint32_t first_epoch; /* the keys of earlier ones are gone */
    struct error failure; /* why */
};

/* These two return false for a record that is malformed or out of turn. It must be aligned. */
bool keys_take_request(struct keys *keys, struct store_client *client, struct bytes record);
bool keys_take_record(struct keys *keys, int node, struct bytes record);

/* The client has gone. A write of its own still takes effect. */
void keys_forget_client(struct keys *keys, struct store_client *client);

/* Frees the keys of the epochs below `first_epoch`, whose requests fail from now on. */
void keys_fail(struct keys *keys, uint32_t first_epoch, const char *cause);
