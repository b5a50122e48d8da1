/* Allocates the send buffers ("slots") of packets from the rank's journal; see proto/journal.h. The
 * journal grows with the data in flight, and a slot keeps its size until its whole chunk is free
 * and is needed for slots of another size. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "transport/rdma/fabric_parts.h"
#include "util/close_failing.h"

enum {
    SMALLEST_PAYLOAD_BYTES = 256,
    SLOT_HEAD_BYTES = sizeof(struct journal_entry) + PACKET_OVERHEAD_BYTES,
};

struct chunk {
    char *memory;
    size_t used;
    int taken; /* slots */
    struct chunk *older;
    struct region *regions[MAX_RAILS];
};

_Static_assert(SLOT_HEAD_BYTES % 64 == 0, "a payload must begin on a cache line");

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
    chunk->older = fabric->chunks;
    fabric->chunks = fabric->chunk = chunk;
    fabric->chunk_count++;
    fabric->host->tell_agent(fabric->host->context, &(struct message){ .kind = MESSAGE_JOURNAL },
                             fabric->journal_fd);
    return true;
}

/* Only at the budget, so that traffic of mixed sizes does not cut the same chunk again and again.
 */
static bool chunk_reuse(struct fabric *fabric)
{
    struct chunk *chunk = fabric->chunks;

    while (chunk && chunk->taken > 0)
        chunk = chunk->older;
    if (!chunk || fabric->chunk_count * JOURNAL_CHUNK_BYTES < fabric->slot_budget)
        return false;
    for (int class = 0; class < SLOT_CLASSES; class ++) {
        for (struct packet *each = TAILQ_FIRST(&fabric->free_slots[class]), *next; each;
             each = next) {
            next = TAILQ_NEXT(each, others);
            if (each->chunk == chunk) {
                TAILQ_REMOVE(&fabric->free_slots[class], each, others);
                free(each);
            }
        }
    }
    memset(chunk->memory, 0, chunk->used);
    chunk->used = 0;
    fabric->chunk = chunk;
    return true;
}

static struct packet *slot_cut(struct fabric *fabric, int class)
{
    size_t bytes = class_bytes(class);

    if ((!fabric->chunk || fabric->chunk->used + bytes > JOURNAL_CHUNK_BYTES) &&
        !chunk_reuse(fabric) && !chunk_add(fabric))
        return NULL;
    struct packet *packet = calloc(1, sizeof(*packet));

    if (!packet)
        return NULL;
    packet->chunk = fabric->chunk;
    packet->class = class;
    packet->entry = (struct journal_entry *)(fabric->chunk->memory + fabric->chunk->used);
    packet->entry->room = (uint32_t)bytes;
    packet->header = (struct packet_header *)(packet->entry + 1);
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
    packet->chunk->taken++;
    return packet;
}

void slot_give(struct fabric *fabric, struct packet *packet)
{
    packet->chunk->taken--;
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

/* The agent may read the entry at any instruction. */
void slot_record(struct fabric *fabric, struct packet *packet, int rank)
{
    struct journal_entry *entry = packet->entry;

    fabric->recorded_bytes += class_bytes(packet->class);
    entry->bytes = (uint32_t)packet->bytes;
    entry->rank = rank;
    entry->sequence = packet->header->sequence;
    entry->number = packet->header->number;
    atomic_store_explicit(&entry->serial, ++fabric->last_serial, memory_order_release);
}

/* A provider may hold the slot for ever, so it counts against the budget only up to here. */
void slot_erase(struct fabric *fabric, struct packet *packet)
{
    fabric->recorded_bytes -= class_bytes(packet->class);
    /* Before any later store fills the slot anew. */
    atomic_store_explicit(&packet->entry->serial, 0, memory_order_relaxed);
    atomic_thread_fence(memory_order_release);
}
