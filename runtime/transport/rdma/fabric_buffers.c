/* Keeps receive buffers posted: a rail's on its shared receive queue, or, on a NIC that has none,
 * each connection's own. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "transport/rdma/fabric_parts.h"

enum {
    /* Puts a packet's payload on a cache line. */
    RECEIVE_HEAD_BYTES = 128,
};

/* On a shared queue, a failed receive came from an unauthenticated sender, or its sender sees the
 * failure too. The buffer is posted again by the next poll, so that the reply to the packet leaves
 * first. */
static void receive_filled(struct work *work)
{
    struct receive *receive = (struct receive *)work;
    struct rail *rail = receive->pool->rail;
    struct connection *connection = receive->pool->connection;

    if (!work->error && work->bytes <= receive->sge.bytes)
        packet_take(rail->fabric, rail, receive->sge.start, work->bytes);
    else if (work->error && connection && connection->lane)
        lane_fail(connection->lane, work->error);
    STAILQ_INSERT_TAIL(&rail->unposted, work, next);
}

/* The memory is shared, so that a fork cannot move it from under the NIC. */
struct receive_pool *receive_pool_create(struct rail *rail, struct connection *connection,
                                         size_t extra_bytes)
{
    struct nic *nic = rail->nic;
    int count = connection ? nic->connection_receive_count : nic->receive_count;
    size_t stride = RECEIVE_HEAD_BYTES + nic->fragment_bytes, bytes = count * stride + extra_bytes;
    struct receive_pool *pool = malloc(sizeof(*pool) + count * sizeof(struct receive));
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct region *region = pool && memory != MAP_FAILED
                                ? rail->fabric->driver->pin(nic, memory, bytes, REGION_FILLED)
                                : NULL;

    if (!region) {
        int cause = errno;

        if (memory != MAP_FAILED)
            munmap(memory, bytes);
        free(pool);
        errno = cause;
        return NULL;
    }
    *pool = (struct receive_pool){ rail, connection, region, memory, bytes, count };
    for (int i = 0; i < count; i++, memory += stride) {
        pool->receives[i] = (struct receive){
            .work.finished = receive_filled,
            .pool = pool,
            .sge = { memory + RECEIVE_HEAD_BYTES - PACKET_OVERHEAD_BYTES,
                     PACKET_OVERHEAD_BYTES + nic->fragment_bytes, region },
        };
        STAILQ_INSERT_TAIL(&rail->unposted, &pool->receives[i].work, next);
    }
    return pool;
}

void receive_pool_destroy(struct receive_pool *pool)
{
    if (!pool)
        return;
    pool->rail->fabric->driver->unpin(pool->region);
    munmap(pool->memory, pool->bytes);
    free(pool);
}

/* A connection that takes no buffer must not hold up the others. */
static void receive_post_on(struct connection *connection, struct receive *receive)
{
    if (connection->lane) {
        int result =
            connection->rail->fabric->driver->receive_on(connection, &receive->work, receive->sge);

        if (result == 0)
            return;
        lane_fail(connection->lane, strerror(-result));
    }
    receive->pool->in_use--;
}

void rail_refill(struct rail *rail)
{
    for (struct work *work; (work = STAILQ_FIRST(&rail->unposted));) {
        struct receive *receive = (struct receive *)work;

        if (receive->pool->connection)
            receive_post_on(receive->pool->connection, receive);
        else if (rail->fabric->driver->receive(rail->nic, work, receive->sge) < 0)
            return;
        STAILQ_REMOVE_HEAD(&rail->unposted, next);
    }
}
