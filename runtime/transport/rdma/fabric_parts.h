/* Private to the RDMA transport: the packet format, and the state that its files share.
 *
 * An endpoint has a lane (a queue pair or path) for each rail that both nodes have. The first lanes
 * are on the pair's nearest rails; the others are spares, which open only if none of those works.
 *
 * Each of the first lanes has a sequence, which numbers its packets and has them acknowledged. That
 * limits what is in flight, frees the sender's journal, and tells retransmissions from new packets.
 * A sequence outlasts connections: while its own lane is not up, another carries it. */
#pragma once

#include "proto/journal.h"
#include "proto/relay.h"
#include "transport/rdma/fabric.h"
#include "transport/rdma/fabric_driver.h"
#include "util/id_map.h"

enum {
    WINDOW_PACKETS = 32,
    WINDOW_BYTES = 1 << 20,
    /* A packet with more payload is long: it must fit the receiver's share and the slot budget. */
    SHORT_PAYLOAD_BYTES = 1024,
    RGET_BYTES = 256 << 10,
    SEQUENCE_RGETS = 8,
    MAX_RGETS = 512,
    BOUNCE_COUNT = 4,
    SLOT_CLASSES = 10, /* up to the largest packet of any module */
    WATCH_MS = 150,
};

enum packet_kind {
    /* These have a number in their sequence. */
    PACKET_FRAGMENT, /* a frame and its payload */
    PACKET_RGET,     /* a struct rget_note */
    PACKET_RETURN,   /* a struct rget_return */

    PACKET_PROBE, /* padding; the first packet of a connection */
    PACKET_ACK,
    PACKET_PING,
    PACKET_PONG, /* acknowledges every sequence, with a uint32_t each */
};

struct packet_header {
    uint64_t key; /* the receiver's secret for this endpoint; authenticates the packet */
    uint32_t rank;
    uint32_t number, acknowledged; /* in the sequence */
    uint8_t kind : 4;
    uint8_t urgent : 1; /* acknowledge at once: the sender waits, or wants its memory back */
    uint8_t share : 3;  /* keep at most WINDOW_PACKETS >> share long packets in flight to me */
    uint8_t sequence;
    uint8_t generation; /* of the lane */
    /* How many numbered packets and probes have come on the lane. An acknowledgement would not show
     * that the lane works, because a packet may have come another way. */
    uint8_t arrived;
};

/* Tells the receiver where to RDMA-read a fragment. The data is valid only if the token still has
 * its value after the read. */
struct rget_note {
    struct frame frame;
    uint64_t address, key;
    uint64_t token_address, token_key, token;
    uint32_t index, lane;
};

struct rget_return {
    uint32_t index;
    uint32_t unread; /* the lane has failed, so the sender must copy the fragment */
};

_Static_assert(sizeof(struct packet_header) == 24 && sizeof(struct rget_note) == 120,
               "the wire format changed");

enum {
    PACKET_OVERHEAD_BYTES = sizeof(struct packet_header) + sizeof(struct frame)
};

struct chunk;

/* A slot of the journal, and the packet in it. */
struct packet {
    struct work work;
    TAILQ_ENTRY(packet) others;
    struct chunk *chunk;
    struct journal_entry *entry;
    struct packet_header *header;
    int class;
    size_t bytes;
    struct sequence *sequence;     /* until the packet is acknowledged */
    struct connection *connection; /* until the NIC has finished with it */
    struct lane *lane;             /* on which it has left; NULL while it waits to be posted */
    struct outgoing *owner;        /* the message, which has not left until this packet has */
};

/* Registered receive buffers: a rail's, or a connection's own. */
struct receive_pool {
    struct rail *rail;
    struct connection *connection; /* or NULL */
    struct region *region;
    char *memory;
    size_t bytes;
    int in_use; /* receives that are posted, or are to be */
    struct receive {
        struct work work;
        struct receive_pool *pool;
        struct sge sge;
    } receives[];
};

struct rail {
    struct watcher watcher;
    struct fabric *fabric;
    struct nic *nic;
    int index, posted;
    struct receive_pool *receives; /* also holds the bounce buffers and the tokens' copies */
    struct region *token_region;
    STAILQ_HEAD(, work) unposted; /* receives that the NIC has not taken yet */
    /* Long packets are counted in rounds, to share the receive buffers among their senders. */
    unsigned long_packets;
    int senders;
    uint8_t share;
    bool is_drained; /* a poll since the last check has left no completion */
    char *bounces[BOUNCE_COUNT];
    int bounce_count;
    uint64_t *token_copies[FABRIC_CONNECTION_DEPTH];
    int token_copy_count;
    SLIST_ENTRY(rail) others;
};

enum lane_state {
    LANE_CLOSED,
    LANE_GREETED,   /* waits for the peer's address */
    LANE_CONNECTED, /* waits for the peer to connect too */
    LANE_PROBING,
    LANE_UP,
};

struct lane {
    struct fabric_endpoint *endpoint;
    struct connection *connection; /* NULL while it is closed */
    int64_t retry_ms;              /* when it may open again after a failure */
    uint32_t generation;
    unsigned counted_round;        /* of the rail's long packets */
    uint16_t blocked_ms;           /* how long the last attempt held the rank up */
    uint8_t rail_index, peer_rail; /* of its two ends; they differ only where any NIC reaches any */
    uint8_t state;
    uint8_t failures;              /* since it was last up */
    uint8_t owed;                  /* a set of the kinds of packet that are due on it */
    uint8_t left, arrived, echoed; /* see `arrived` in the header */
    uint8_t share;                 /* the peer's */
    uint8_t reading;               /* RDMA reads that are posted */
    uint8_t strikes;               /* checks at which it stood still while the peer answered */
    bool reads, moved, pinged;
    bool asked;   /* the peer has greeted, and waits for room here */
    bool refused; /* the NIC did not take the last packet */
};

struct sequence {
    struct fabric_endpoint *endpoint;
    struct lane *lane; /* that carries it; NULL if none is up */

    uint32_t sent, confirmed;
    size_t unconfirmed_bytes;
    TAILQ_HEAD(, packet) packets; /* the unacknowledged ones, in order */
    int unposted, rgets;
    bool urged; /* the last packet was urgent */
    bool moved;

    uint32_t received, acked;
    size_t unacked_bytes;
    bool must_ack;
    struct lane *came_on;          /* the peer's choice, which may be better informed */
    LIST_HEAD(, held_packet) held; /* packets that came out of order */
    TAILQ_HEAD(, get) gets;
    int get_count;
};

enum endpoint_state {
    ENDPOINT_NEW,
    ENDPOINT_OPENING, /* until both sides have said RELAY_PROVEN */
    ENDPOINT_OPEN,    /* whether or not a lane is up */
    ENDPOINT_FAILING, /* the next poll reports it as broken */
    ENDPOINT_BROKEN,
    ENDPOINT_ENDED,
    ENDPOINT_ON_LINK,
};

struct fabric_endpoint {
    struct endpoint endpoint;
    struct id_entry entry;
    struct fabric *fabric;
    struct endpoint *link; /* TCP's, or NULL */
    enum endpoint_state state;
    bool proven, peer_proven; /* RELAY_PROVEN has been sent, and has come */
    uint64_t own_key, peer_key;
    struct outgoing_queue queue;
    unsigned stripes;
    int unread_rgets, asked_lanes;
    bool busy;
    TAILQ_ENTRY(fabric_endpoint) busy_ones;
    SLIST_ENTRY(fabric_endpoint) all;

    int connections;
    LIST_ENTRY(fabric_endpoint) connected_ones;
    uint64_t used; /* `fabric->uses` when it was last used */
    bool fresh;    /* it has just connected, so its reason to is still to come */
    bool closing;  /* it was idle, and the peer's last acknowledgement is still to come */
    char *failure; /* the last cause, or NULL */

    /* Since the last check. */
    bool heard;    /* a packet or note has come from the peer */
    bool answered; /* the peer has answered a ping, so it polls */

    bool pinged, queried; /* through the agents, without an answer so far */
    int awaited;          /* checks for which the host still counts as waiting */
    int stalls;           /* checks since everything moved */
    int quiet;            /* checks since the peer was heard, while it was waited for */
    uint32_t silent_ms;   /* without any sign of life */
    uint32_t cut_ms;      /* without a lane, while the peer answered */

    int lane_count, sequence_count;
    int backup_count; /* the last lanes are on the next medium */
    struct lane *lanes;
    struct sequence sequences[];
};

struct rget {
    struct sequence *sequence; /* NULL while it is free */
    struct outgoing *owner;
    struct pin *pin;      /* NULL once it has come back unread */
    uint64_t offset, end; /* in the message */
};

struct fabric {
    struct transport transport;
    const struct transport_host *host;
    struct transport *links; /* TCP */
    _Atomic uint32_t *fallback_told;
    const struct table_fabric *plan;
    const struct fabric_driver *driver;
    int timer_fd;
    uint64_t lockable_bytes;
    struct error problem; /* why no new endpoint can use the fabric; or empty */

    struct rail *rails[MAX_RAILS];
    SLIST_HEAD(, rail) open_rails;
    int rail_count;
    struct id_map endpoints;  /* by rank */
    struct id_map down_ports; /* by node */
    SLIST_HEAD(, fabric_endpoint) all;
    TAILQ_HEAD(, fabric_endpoint) busy;
    STAILQ_HEAD(, work) finished;
    bool has_links;
    int pending; /* as the host last said */
    unsigned polls;
    unsigned eager_polls; /* that still look at the agent's socket every time */
    bool has_suspense;    /* the last check left something to check again */
    int64_t watched_ms;
    int64_t idle_since_ns; /* 0 until it sleeps */

    LIST_HEAD(, fabric_endpoint) connected;
    TAILQ_HEAD(, connection) disconnected; /* oldest first */
    int connections;
    uint64_t uses, watched_uses;
    bool none_idle;             /* in this poll, no endpoint could be closed */
    bool was_full, has_evicted; /* since the last check */
    int overdraft;              /* endpoints that may open beyond the bound in this check */

    char *assembly; /* of a retransmitted packet */
    size_t assembled;

    int journal_fd;
    struct chunk *chunks, *chunk; /* all, and the one that is being cut */
    size_t chunk_count, recorded_bytes, slot_budget;
    uint64_t last_serial;
    TAILQ_HEAD(, packet) free_slots[SLOT_CLASSES];

    void *holders; /* a search tree */
    struct rget rgets[MAX_RGETS];
    _Atomic uint64_t tokens[MAX_RGETS];
    uint64_t last_token;
};

static inline void endpoint_make_busy(struct fabric_endpoint *endpoint)
{
    endpoint->fabric->idle_since_ns = 0;
    if (!endpoint->busy)
        TAILQ_INSERT_TAIL(&endpoint->fabric->busy, endpoint, busy_ones);
    endpoint->busy = true;
}

static inline void endpoint_mark_used(struct fabric_endpoint *endpoint)
{
    endpoint->used = ++endpoint->fabric->uses;
    endpoint->fresh = false;
}

static inline bool endpoint_is_live(const struct fabric_endpoint *endpoint)
{
    return endpoint->state == ENDPOINT_OPENING || endpoint->state == ENDPOINT_OPEN;
}

static inline bool lane_may_post(const struct lane *lane, int count)
{
    return lane && lane->connection->posted + count <= FABRIC_CONNECTION_DEPTH &&
           lane->connection->rail->posted + count <= FABRIC_NIC_DEPTH;
}

/* A NIC that does not acknowledge may never end the sends of a closed connection, so those give
 * their room back at once. */
static inline void connection_count_posted(struct connection *connection, int count)
{
    connection->posted += count;
    if (connection->lane || connection->rail->nic->acknowledges)
        connection->rail->posted += count;
}

static inline void lane_owe(struct lane *lane, enum packet_kind kind)
{
    lane->owed |= 1 << kind;
    endpoint_make_busy(lane->endpoint);
}

/* No two of an endpoint's lanes have the same rail at either end. */
static inline struct lane *lane_on_rail(const struct fabric_endpoint *endpoint, uint32_t rail)
{
    for (int i = 0; i < endpoint->lane_count; i++)
        if (endpoint->lanes[i].rail_index == rail)
            return &endpoint->lanes[i];
    return NULL;
}

/* fabric.c: moves the rail's completions to `finished`, and does not call the host. */
void rail_collect(struct rail *rail);

/* fabric_open.c */
int fabric_open(struct fabric *fabric, struct error *error);
struct rail *rail_get(struct fabric *fabric, int index, struct error *error);
int descriptors_reserve(int count, struct error *error);
void limits_explain(int cause, struct error *error);
/* Words errno, and gives -1. */
int registration_fail(struct error *error);

/* fabric_buffers.c. A pool has `extra_bytes` more at the end of its memory; NULL with errno. */
struct receive_pool *receive_pool_create(struct rail *rail, struct connection *connection,
                                         size_t extra_bytes);
void receive_pool_destroy(struct receive_pool *pool);
void rail_refill(struct rail *rail);

/* fabric_notes.c */
void note_send(struct fabric_endpoint *endpoint, enum relay_kind kind, const struct lane *lane,
               const void *more, size_t more_bytes);
void fabric_relayed(struct transport *transport, const struct message *message);
/* The lanes of which the step knows a port to be down, as the set of their rails at this end. */
uint64_t endpoint_down_rails(const struct fabric_endpoint *endpoint);

/* fabric_endpoint.c */
struct endpoint *fabric_connect(struct transport *transport, int rank);
struct fabric_endpoint *endpoint_find(struct fabric *fabric, uint32_t rank);
void fallback_tell(const struct fabric *fabric, const char *cause);
void endpoint_begin(struct fabric_endpoint *endpoint);
void endpoint_prove(struct fabric_endpoint *endpoint, bool own);
void endpoint_note_failure(struct fabric_endpoint *endpoint, const char *cause);
/* For what no other lane can mend. Calls nothing of the host's. */
void endpoint_fail(struct fabric_endpoint *endpoint, const char *cause);
/* Gives the fabric up for this pair; the first also tells the peer. */
void endpoint_refuse(struct fabric_endpoint *endpoint, const char *cause);
void endpoint_give_up(struct fabric_endpoint *endpoint, const char *cause);
void endpoint_break(struct fabric_endpoint *endpoint, const char *cause);
void endpoint_end(struct fabric_endpoint *endpoint);

/* fabric_lane.c */
void lanes_open(struct fabric_endpoint *endpoint);
void lane_take_hello(struct lane *lane, const struct relay_note *note,
                     const struct fabric_address *address);
void lane_take_close(struct lane *lane, const struct relay_note *note);
void lane_probe(struct lane *lane);
void lane_come_up(struct lane *lane);
void lane_fail(struct lane *lane, const char *cause);
void lane_disconnect(struct lane *lane);
void lanes_avoid_down_ports(struct fabric_endpoint *endpoint, uint64_t changed);
bool endpoint_has_work(const struct fabric_endpoint *endpoint);
void connections_trim(struct fabric *fabric, int64_t now_ms);

/* fabric_watch.c: true if an endpoint has been given up, which may have ended a send. */
bool endpoints_watch(struct fabric *fabric);

/* fabric_slots.c: these give NULL with errno. */
struct packet *slot_take(struct fabric *fabric, size_t payload_bytes);
struct region *slot_region(const struct packet *packet, const struct rail *rail);
void slot_give(struct fabric *fabric, struct packet *packet);
void slot_record(struct fabric *fabric, struct packet *packet, int rank);
void slot_erase(struct fabric *fabric, struct packet *packet);

/* fabric_send.c */
bool fabric_send(struct endpoint *endpoint, struct outgoing *outgoing);
void fabric_cancel(struct endpoint *endpoint, struct outgoing *outgoing);
bool endpoint_advance(struct fabric_endpoint *endpoint);
bool packet_send(struct sequence *sequence, enum packet_kind kind, const void *head,
                 size_t head_bytes, const void *payload, size_t payload_bytes,
                 struct outgoing *owner);
bool fragment_copy(struct fabric_endpoint *endpoint, struct outgoing *outgoing, struct frame *frame,
                   uint64_t end);
void outgoing_part_left(struct outgoing **owner);
void sequence_confirm(struct sequence *sequence, uint32_t acknowledged);

/* fabric_receive.c: `rail` is NULL for a packet that an agent has retransmitted. */
void packet_take(struct fabric *fabric, struct rail *rail, const char *bytes, size_t size);
void endpoint_take_ping(struct fabric_endpoint *endpoint);
void held_packets_drop(struct sequence *sequence);

/* fabric_pins.c */
struct pin *pin_get(struct rail *rail, const struct held_buffer *buffer, enum region_use use);
struct region *pin_region(const struct pin *pin);
void pin_put(struct pin *pin);
void fabric_deregister(struct transport *transport, const void *owner);

/* fabric_rget.c */
bool rget_offer(struct sequence *sequence, struct outgoing *outgoing);
void rget_returned(struct sequence *sequence, const struct rget_return *result);
bool rgets_copy_unread(struct fabric_endpoint *endpoint);
void rgets_revoke(struct fabric *fabric, const struct outgoing *outgoing);
void rgets_abandon(struct sequence *sequence);

/* fabric_get.c */
void get_add(struct sequence *sequence, const struct rget_note *note);
bool gets_advance(struct sequence *sequence);
void gets_abandon(struct sequence *sequence);
void fabric_cancel_reads(struct transport *transport, const void *holder);
