/* A "wire": a stream of typed, length-prefixed records over a TCP connection, driven by the event
 * loop. Nothing blocks. Authenticating the other end is the owner's job. */
#pragma once

#include "util/loop.h"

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
    size_t max_bytes; /* of a record */
    struct wire_header {
        uint32_t kind, bytes;
    } header;
    size_t received; /* of header and record together */
    char *record;
    STAILQ_HEAD(, wire_chunk) output;
};

void wire_open(struct wire *wire, int fd, const struct wire_handler *handler, size_t max_bytes);

/* Copies the data. */
void wire_send(struct wire *wire, uint32_t kind, const void *data, size_t bytes);

/* Drops what has not been written. */
void wire_close(struct wire *wire);
