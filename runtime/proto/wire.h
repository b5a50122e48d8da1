/* A "wire": a stream of typed, length-prefixed records over a TCP connection, driven by the event
 * loop. Nothing blocks.
 *
 * All authentication among the launch programs is by proofs: keyed hashes that follow the bytes
 * they cover. A wire with a key adds a proof to each record, and hangs up on a record without the
 * right one. A wire without a key is for a connection that a handshake has authenticated. */
#pragma once

#include "proto/nodeinfo.h"
#include "util/loop.h"

enum {
    PROOF_BYTES = 16
};

struct wire;

struct wire_handler {
    /* `data` is aligned, and lasts until this returns. The handler must not close the wire. */
    void (*record)(struct wire *wire, uint32_t kind, void *data, size_t bytes);
    /* With 0 or an errno. The owner then closes the wire. */
    void (*ended)(struct wire *wire, int cause);
};

struct wire {
    struct watch watch;
    const struct wire_handler *handler;
    size_t max_bytes;   /* of a record's data */
    const uint8_t *key; /* KEY_BYTES, or NULL; set after wire_open() */
    struct wire_header {
        uint32_t kind, bytes;
    } header;
    size_t received; /* of header and record together */
    char *record;
    char *output; /* of which `written` bytes have left */
    size_t output_bytes, written;
    int cause; /* of the first write that failed, which takes the error from the socket */
};

/* The proof lies right behind the `bytes` of `data`. It holds only for the same `kind`. */
void proof_append(const uint8_t *key, uint32_t kind, void *data, size_t bytes);
bool proof_holds(const uint8_t *key, uint32_t kind, const void *data, size_t bytes);

void wire_open(struct wire *wire, struct loop *loop, int fd, const struct wire_handler *handler,
               size_t max_bytes);

/* Copies the data. */
void wire_send(struct wire *wire, uint32_t kind, const void *data, size_t bytes);

/* Drops what has not been written. */
void wire_close(struct wire *wire);
