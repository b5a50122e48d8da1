/* A cache of memory registrations ("pins") of the program's buffers. Each belongs to the holder
 * that asked for it, and is never found again after fabric_deregister() of that holder, so a
 * registration of memory that was unmapped meanwhile is never used. */
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "transport/rdma/fabric_parts.h"

/* Compared as bytes. */
struct pin_key {
    const char *start;
    size_t bytes;
    const struct rail *rail;
    size_t use;
};

struct pin {
    struct pin_key key;
    struct region *region; /* NULL if registration failed, which is not tried again */
    int users;             /* a reference count, which includes the holder */
};

struct holder {
    const void *key;
    void *pins; /* a search tree */
};

static int holder_compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(const void *));
}

static int pin_compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct pin_key));
}

/* Finds the entry that begins with the key, or adds a zeroed one. NULL without memory. */
static void *entry_get(void **tree, const void *key, size_t key_bytes, size_t bytes,
                       int (*compare)(const void *, const void *))
{
    void **found = tfind(key, tree, compare);
    void *entry = found ? *found : calloc(1, bytes);

    if (found || !entry || tsearch(memcpy(entry, key, key_bytes), tree, compare))
        return entry;
    free(entry);
    return NULL;
}

/* NULL if the buffer cannot be registered; its bytes are then copied. */
struct pin *pin_get(struct rail *rail, const struct held_buffer *buffer, enum region_use use)
{
    struct fabric *fabric = rail->fabric;
    struct pin_key key = { buffer->start, buffer->bytes, rail, use };
    struct holder *holder = entry_get(&fabric->holders, &buffer->holder, sizeof(buffer->holder),
                                      sizeof(*holder), holder_compare);
    struct pin *pin =
        holder ? entry_get(&holder->pins, &key, sizeof(key), sizeof(*pin), pin_compare) : NULL;

    if (pin && pin->users == 0) {
        pin->users = 1;
        pin->region = fabric->driver->pin(rail->nic, (void *)key.start, key.bytes, use);
    }
    if (!pin || !pin->region)
        return NULL;
    pin->users++;
    return pin;
}

struct region *pin_region(const struct pin *pin)
{
    return pin->region;
}

void pin_put(struct pin *pin)
{
    if (--pin->users > 0)
        return;
    if (pin->region)
        pin->key.rail->fabric->driver->unpin(pin->region);
    free(pin);
}

static void pin_disown(void *pin)
{
    pin_put(pin);
}

void fabric_deregister(struct transport *transport, const void *owner)
{
    struct fabric *fabric = (struct fabric *)transport;
    struct holder **found =
        fabric->holders ? tfind(&owner, &fabric->holders, holder_compare) : NULL;

    if (found) {
        struct holder *holder = *found;

        tdelete(holder, &fabric->holders, holder_compare);
        tdestroy(holder->pins, pin_disown);
        free(holder);
    }
}
