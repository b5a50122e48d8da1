/* Adds up what the transports allocate. This needs their private headers, which the engine's
 * headers cannot be included with. */
#include "tests/sim/transport_memory.h"

#include "transport/rdma/fabric_parts.h"
#include "transport/tcp/tcp_lane.h"

enum {
    LANES = 2, /* of a pair whose ranks are near different NICs */
    WRITE_BYTES = 256 << 10,
    /* Both modules post this much, in buffers of at least 16 KiB with a head of 128 bytes. */
    RECEIVE_BYTES = (2 << 20) + 128 * 128,
    BASE_JOURNAL_BYTES = 2 << 20
};

/* pool_reserve() lets the pool grow by half once three quarters of it are in use or wanted. */
size_t tcp_memory(int peers, size_t unacknowledged)
{
    size_t lane = sizeof(struct tcp_lane) + sizeof(struct stream_backlog);

    return sizeof(struct tcp) + peers * (sizeof(struct tcp_endpoint) + LANES * lane) +
           2 * unacknowledged + (size_t)WRITE_BYTES * 7 / 2;
}

/* The journal's budget is set in fabric_open.c. Short packets may begin one more chunk. */
size_t fabric_memory(int peers, int rails, int open_rails)
{
    size_t endpoint = sizeof(struct fabric_endpoint) + LANES * sizeof(struct sequence) +
                      rails * sizeof(struct lane);
    size_t rail = sizeof(struct rail) + RECEIVE_BYTES + (size_t)BOUNCE_COUNT * RGET_BYTES +
                  2 * (size_t)WINDOW_BYTES;

    return sizeof(struct fabric) + sizeof(struct tcp) + peers * endpoint + open_rails * rail +
           BASE_JOURNAL_BYTES + JOURNAL_CHUNK_BYTES;
}
