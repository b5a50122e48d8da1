/* Allocates the send buffers ("slots") of packets from the rank's journal; see proto/journal.h. The
 * journal grows with the data in flight, and a slot keeps its size once it is cut. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "transport/rdma/fabric_parts.h"
#include "util/close_failing.h"

enum {
    SMALLEST_PAYLOAD_BYTES = 256,
    /* The journal entry, the frame for a retransmission and the packet's headers, rounded up to
     * whole cache lines. */
    SLOT_HEAD_BYTES = 192,
};

struct chunk {
    char *memory;
    size_t used;
    struct chunk *older;
    struct region *regions[MAX_RAILS];
};

_Static_assert(sizeof(struct journal_entry) + sizeof(struct frame) + PACKET_OVERHEAD_BYTES <=
                   SLOT_HEAD_BYTES,
               "a slot's head is too small");

static size_t class_bytes(int class)
{
    return SLOT_HEAD_BYTES + ((size_t)SMALLEST_PAYLOAD_BYTES << class);
}

static bool chunk_add(struct fabric *fabric)
{
    off_t offset = (off_t)fabric->chunk_count * JOURNAL_CHUNK_BYTES;
    struct rlimit limit;

    /* Beyond `ulimit -f`, ftruncate() would end the program with a signal. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
        limit.rlim_cur < (rlim_t)offset + JOURNAL_CHUNK_BYTES) {
        errno = EFBIG;
        return false;
    }
    if (fabric->chunk_count == 0 &&
        (fabric->journal_fd = memfd_create("gcoll-journal", MFD_CLOEXEC)) < 0)
        return false;
    struct chunk *chunk = calloc(1, sizeof(*chunk));

    if (!chunk || ftruncate(fabric->journal_fd, offset + JOURNAL_CHUNK_BYTES) < 0 ||
        (chunk->memory = mmap(NULL, JOURNAL_CHUNK_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED,
                              fabric->journal_fd, offset)) == MAP_FAILED) {
        free(chunk);
        if (fabric->chunk_count == 0)
            close_failing(fabric->journal_fd);
        return false;
    }
    chunk->older = fabric->chunk;
    fabric->chunk = chunk;
    if (fabric->chunk_count++ == 0)
        fabric->host->tell_agent(fabric->host->context,
                                 &(struct message){ .kind = MESSAGE_JOURNAL }, fabric->journal_fd);
    return true;
}

static struct frame *repeat_frame(const struct packet *packet)
{
    return (struct frame *)(packet->entry + 1);
}

static struct packet *slot_cut(struct fabric *fabric, int class)
{
    size_t bytes = class_bytes(class);

    if ((!fabric->chunk || fabric->chunk->used + bytes > JOURNAL_CHUNK_BYTES) && !chunk_add(fabric))
        return NULL;
    struct packet *packet = calloc(1, sizeof(*packet));

    if (!packet)
        return NULL;
    packet->chunk = fabric->chunk;
    packet->class = class;
    packet->entry = (struct journal_entry *)(fabric->chunk->memory + fabric->chunk->used);
    packet->entry->room = (uint32_t)bytes;
    packet->header = (struct packet_header *)(repeat_frame(packet) + 1);
    repeat_frame(packet)->kind = LINK_RETRANSMIT;
    fabric->chunk->used += bytes;
    return packet;
}

struct packet *slot_take(struct fabric *fabric, size_t payload_bytes)
{
    int class = 0;

    while (class_bytes(class) < SLOT_HEAD_BYTES + payload_bytes)
        class += 1;
    struct packet *packet = TAILQ_FIRST(&fabric->free_slots[class]);

    if (packet)
        TAILQ_REMOVE(&fabric->free_slots[class], packet, others);
    else if (!(packet = slot_cut(fabric, class)))
        return NULL;
    fabric->slot_bytes_taken += class_bytes(class);
    return packet;
}

void slot_give(struct fabric *fabric, struct packet *packet)
{
    fabric->slot_bytes_taken -= class_bytes(packet->class);
    TAILQ_INSERT_HEAD(&fabric->free_slots[packet->class], packet, others);
}

struct region *slot_region(const struct packet *packet, const struct rail *rail)
{
    struct region **region = &packet->chunk->regions[rail->index];

    if (!*region)
        *region = rail->fabric->driver->pin(rail->nic, packet->chunk->memory, JOURNAL_CHUNK_BYTES,
                                            REGION_SENT);
    return *region;
}

void slot_record(struct packet *packet, int rank, uint32_t link_rail)
{
    repeat_frame(packet)->total = repeat_frame(packet)->length = (uint32_t)packet->bytes;
    packet->entry->rank = rank;
    packet->entry->rail = link_rail;
    /* The agent reads the entry only after this process has ended, which may be at any
     * instruction. */
    atomic_store_explicit(&packet->entry->unacked, sizeof(struct frame) + packet->bytes,
                          memory_order_release);
}
