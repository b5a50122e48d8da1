/* The records of the store, between a rank and its agent and among the agents. A record is this
 * header, a key and a value. A rank's connection frames them as a wire does (proto/wire.h). */
#pragma once

#include "gcoll_bindings.h"

enum {
    STORE_MAX_KEY_BYTES = 8 << 10,
    STORE_MAX_VALUE_BYTES = 8 << 20,
    STORE_MAX_RECORD_BYTES = 2 * STORE_MAX_VALUE_BYTES + 2 * STORE_MAX_KEY_BYTES,
};

/* These follow the requests, which are the gcoll_store_op. */
enum {
    STORE_COPY = GCOLL_STORE_LIST + 1, /* answers a read */
    STORE_DONE,                        /* answers any other request */
    STORE_INVALIDATE,
    STORE_INVALIDATED,
    STORE_KINDS
};

struct store_header {
    uint16_t kind;
    int16_t code; /* of an answer, as from gcoll_store_answer(); an error's value is its text */
    uint32_t key_bytes;
    /* The agent sets these two for its ranks. The second is 1 plus the node of a list, or 0. */
    uint32_t epoch, listed;
    int64_t number;
};

_Static_assert(sizeof(struct store_header) == 24, "the store's format changed");
