/* Streams of records between this agent and others, each delivered once and in order.
 *
 * Two agents have at most one connection, which either dials when it has something to send. A
 * record is kept until the other acknowledges it. So a connection may end at any time: by a reset,
 * because it has stood still and the next rail is tried, or to make room for another. */
#pragma once

#include "launch/agent/overlay/port_states.h"

enum relay_record_kind {
    RELAY_RECORD_DATA, /* a struct relay_record and its bytes */
    RELAY_RECORD_ACK,  /* a uint64_t: how many have come */
};

struct relay_record {
    uint64_t number; /* the stream's */
    uint32_t kind;   /* an enum relay_kind */
    uint32_t epoch, from_rank, to_rank;
};

struct relay_streams {
    const struct step *step;
    struct port_states *ports;
    /* The record is from that node, and otherwise unchecked. */
    void (*received)(struct relay_streams *streams, int node, const struct relay_record *record,
                     size_t bytes);
    /* The record's node has finished, and may not have got it. */
    void (*undeliverable)(struct relay_streams *streams, const struct relay_record *record);
    struct relay_stream **by_node;      /* NULL until the first use */
    TAILQ_HEAD(, relay_stream) holders; /* of a descriptor; the least recently used first */
    int holder_count, budget;
    enum purpose purpose;
    size_t max_bytes;
};

/* The caller has set the fields up to the callbacks. `max_bytes` is of a record's data. */
void relay_streams_init(struct relay_streams *streams, enum purpose purpose, size_t max_bytes);

/* Copies the data. Never calls back before it has returned. */
void relay_stream_send(struct relay_streams *streams, int node, struct relay_record record,
                       const void *data, size_t bytes);

/* The node is lost, so its records are dropped from now on. */
void relay_stream_give_up(struct relay_streams *streams, int node);

/* Whether all records have arrived, or never will. */
bool relay_streams_have_drained(const struct relay_streams *streams);
