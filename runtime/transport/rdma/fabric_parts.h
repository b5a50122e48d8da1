/* Private to the RDMA transport: the packet format, and the state that its files share.
 *
 * An endpoint has a lane (a queue pair or path) on each of its rails. A lane numbers its packets,
 * and its receiver acknowledges them. That limits what is in flight, frees the sender's journal,
 * and tells the journal's retransmissions from new packets. */
#pragma once

#include "proto/journal.h"
#include "transport/rdma/fabric.h"
#include "transport/rdma/fabric_driver.h"

enum {
    WINDOW_PACKETS = 32,
    WINDOW_BYTES = 1 << 20,
    RGET_BYTES = 256 << 10,
    LANE_RGETS = 8,
    MAX_RGETS = 512,
    BOUNCE_COUNT = 4,
    SLOT_CLASSES = 10, /* up to the largest packet of any module */
};

enum packet_kind {
    PACKET_FRAGMENT, /* a frame and its payload */
    PACKET_RGET,     /* a struct rget_note */
    PACKET_RETURN,   /* the index of an rget that the receiver has finished reading */
    PACKET_ACK,      /* nothing; the only kind that has no number, and so also the probe */
};

struct packet_header {
    uint64_t key; /* the receiver's secret for this endpoint; authenticates the packet */
    uint32_t rank;
    uint32_t number, acknowledged;
    uint8_t kind, lane;
    uint8_t urgent; /* acknowledge at once: the sender wants its memory back */
    uint8_t reserved;
};

/* Tells the receiver where to RDMA-read a fragment. The data is valid only if the token still has
 * its value after the read. */
struct rget_note {
    struct frame frame;
    uint64_t address, key;
    uint64_t token_address, token_key, token, index;
};

_Static_assert(sizeof(struct packet_header) == 24 && sizeof(struct rget_note) == 120,
               "the wire format changed");

enum {
    PACKET_OVERHEAD_BYTES = sizeof(struct packet_header) + sizeof(struct frame)
};

struct chunk;
struct lane;

/* A slot of the journal, and the packet in it. */
struct packet {
    struct work work;
    TAILQ_ENTRY(packet) others;
    struct chunk *chunk;
    struct journal_entry *entry;
    struct packet_header *header;
    int class;
    struct lane *lane;
    size_t bytes;
    struct outgoing *owner; /* the message, which has not left until this packet has */
    bool unacked, in_use;   /* not yet acknowledged by the peer; not yet completed by the NIC */
};

struct rail {
    struct watcher watcher;
    struct fabric *fabric;
    int index;
    struct nic *nic;
    int posted;
    struct region *receive_region, *token_region;
    struct receive *receives;
    STAILQ_HEAD(, work) unposted; /* receives that the NIC has not taken yet */
    char *bounces[BOUNCE_COUNT];
    int bounce_count;
    uint64_t *token_copies[FABRIC_CONNECTION_DEPTH];
    int token_copy_count;
    SLIST_ENTRY(rail) others;
};

struct lane {
    struct fabric_endpoint *endpoint;
    struct rail *rail;
    struct connection *connection;
    int rail_index, posted, rgets;
    bool proven, heard; /* a packet has left on it, and one has come */

    uint32_t sent, confirmed;
    size_t unconfirmed_bytes;
    TAILQ_HEAD(, packet) packets;
    struct packet *stalled; /* a packet that the NIC has not taken yet */

    uint32_t received, acked;
    size_t unacked_bytes;
    bool must_ack;
    LIST_HEAD(, held_packet) held; /* packets that came out of order */
    TAILQ_HEAD(, get) gets;
    int get_count;
};

enum endpoint_state {
    ENDPOINT_NEW,
    ENDPOINT_GREETED,
    ENDPOINT_CONNECTED,
    ENDPOINT_PROBING,
    ENDPOINT_OPEN,
    ENDPOINT_FAILING, /* which may only mean that the peer has exited */
    ENDPOINT_CLOSED,
    ENDPOINT_ON_LINK,
};

struct fabric_endpoint {
    struct endpoint endpoint;
    struct fabric *fabric;
    struct endpoint *link;
    enum endpoint_state state;
    bool connected;           /* has ever connected, so its packets are accepted */
    bool proven, peer_proven; /* LINK_PROVEN has been sent, and has come */
    uint64_t own_key, peer_key;
    uint32_t link_rail;
    struct outgoing_queue queue;
    unsigned stripes;
    bool busy;
    TAILQ_ENTRY(fabric_endpoint) busy_ones;
    SLIST_ENTRY(fabric_endpoint) all;

    char *assembly; /* of a message on the link */
    size_t assembly_bytes;
    const char *failure;
    bool moved, pinged;
    int pongs;      /* since the last acknowledgement, or since the failure */
    int64_t due_ms; /* of the next ping, or of reporting the failure */

    int lane_count;
    struct lane lanes[];
};

struct rget {
    struct lane *lane; /* NULL while it is free */
    struct outgoing *owner;
    struct pin *pin;
};

struct fabric {
    struct transport transport;
    const struct transport_host *host;
    struct transport *links;         /* TCP */
    struct transport_host link_host; /* TCP's host, which takes out the fabric's own messages */
    _Atomic uint32_t *fallback_told;
    const struct table_fabric *plan;
    const struct fabric_driver *driver;
    int timer_fd;
    bool usable;
    uint64_t lockable_bytes;
    struct error problem;        /* why the fabric is not usable */
    struct error memory_problem; /* the `failure` of endpoints that have run out of memory */

    struct rail *rails[MAX_RAILS];
    SLIST_HEAD(, rail) open_rails;
    struct fabric_endpoint **endpoints; /* by rank */
    SLIST_HEAD(, fabric_endpoint) all;
    TAILQ_HEAD(, fabric_endpoint) busy;
    STAILQ_HEAD(, work) finished;
    int link_users;
    unsigned polls;
    int64_t watched_ms;
    int64_t idle_since_ns; /* 0 until it sleeps */

    int journal_fd;
    struct chunk *chunk; /* the newest */
    size_t chunk_count, slot_bytes_taken;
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

static inline void endpoint_report_broken(const struct fabric_endpoint *endpoint, const char *cause)
{
    endpoint->fabric->host->broken(endpoint->fabric->host->context, endpoint->endpoint.rank, cause);
}

static inline bool endpoint_sends(const struct fabric_endpoint *endpoint)
{
    return endpoint->state == ENDPOINT_PROBING || endpoint->state == ENDPOINT_OPEN;
}

static inline bool lane_may_post(const struct lane *lane, int count)
{
    return !lane->stalled && lane->posted + count <= FABRIC_CONNECTION_DEPTH &&
           lane->rail->posted + count <= FABRIC_NIC_DEPTH;
}

static inline void lane_count_posted(struct lane *lane, int count)
{
    lane->posted += count;
    lane->rail->posted += count;
}

/* fabric.c: moves the rail's completions to `finished`, and does not call the host. */
void rail_collect(struct rail *rail);

/* fabric_open.c */
int fabric_open(struct fabric *fabric, struct error *error);
struct rail *rail_get(struct fabric *fabric, int index, struct error *error);
void rail_refill(struct rail *rail);
int descriptors_reserve(int count, struct error *error);
void limits_explain(int cause, struct error *error);

/* fabric_greeting.c */
void fallback_tell(const struct fabric *fabric, const char *cause);
/* True for the fabric's own messages. */
bool link_frame_take(struct fabric_endpoint *endpoint, const struct frame *frame,
                     const char *payload);
void link_tell(struct fabric_endpoint *endpoint, enum link_kind kind, const void *data,
               size_t bytes);
void endpoint_greet(struct fabric_endpoint *endpoint);
void endpoint_refuse(struct fabric_endpoint *endpoint, const char *cause);
void endpoint_probe(struct fabric_endpoint *endpoint);
bool endpoint_prove(struct fabric_endpoint *endpoint);

/* fabric_endpoint.c */
struct endpoint *fabric_connect(struct transport *transport, int rank);
void endpoint_set_state(struct fabric_endpoint *endpoint, enum endpoint_state state);
void endpoint_give_up(struct fabric_endpoint *endpoint, const char *cause);
void endpoint_break(struct fabric_endpoint *endpoint, const char *cause);
void endpoint_fail(struct fabric_endpoint *endpoint, const char *cause);
void endpoint_disconnect(struct fabric_endpoint *endpoint);
void endpoint_close(struct fabric_endpoint *endpoint);
void endpoint_watch(struct fabric_endpoint *endpoint, int64_t now_ms);

/* fabric_slots.c: these give NULL with errno. */
struct packet *slot_take(struct fabric *fabric, size_t payload_bytes);
void slot_give(struct fabric *fabric, struct packet *packet);
struct region *slot_region(const struct packet *packet, const struct rail *rail);
void slot_record(struct packet *packet, int rank, uint32_t link_rail);

/* fabric_send.c */
bool fabric_send(struct endpoint *endpoint, struct outgoing *outgoing);
void fabric_cancel(struct endpoint *endpoint, struct outgoing *outgoing);
bool endpoint_advance(struct fabric_endpoint *endpoint);
bool packet_send(struct lane *lane, enum packet_kind kind, const void *head, size_t head_bytes,
                 const void *payload, size_t payload_bytes, struct outgoing *owner);
void outgoing_part_left(struct outgoing **owner);
void lane_confirm(struct lane *lane, uint32_t acknowledged);
void lane_abandon(struct lane *lane);

/* fabric_receive.c */
void packet_take(struct fabric *fabric, const char *bytes, size_t size);

/* fabric_pins.c */
struct pin *pin_get(struct rail *rail, const struct held_buffer *buffer, enum region_use use);
struct region *pin_region(const struct pin *pin);
void pin_put(struct pin *pin);
void fabric_deregister(struct transport *transport, const void *owner);

/* fabric_rget.c */
bool rget_offer(struct lane *lane, struct outgoing *outgoing);
void rget_returned(struct lane *lane, uint64_t index);
void rgets_revoke(struct fabric *fabric, const struct outgoing *outgoing);
void rgets_abandon(struct lane *lane);

/* fabric_get.c */
void get_add(struct lane *lane, const struct rget_note *note);
bool gets_advance(struct lane *lane);
void gets_abandon(struct lane *lane);
void fabric_cancel_reads(struct transport *transport, const void *holder);
