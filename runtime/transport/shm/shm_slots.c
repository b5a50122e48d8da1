/* Hands out a rank's slots, into which it copies long payloads. Readers that get the same bytes in
 * one round share a slot, so a broadcast is copied once. */
#include "transport/shm/shm_parts.h"
#include "util/bits.h"

enum {
    /* The others are used only while these are out, so they seldom take memory or cache. */
    USUAL_SLOTS = 0xffff,
};

static void slots_collect(struct shm *shm)
{
    for (struct shm_endpoint *to = LIST_FIRST(&shm->holding), *next; to; to = next) {
        uint64_t flips = atomic_load_explicit(&to->out->slots_returned, memory_order_acquire);
        uint64_t returned = (flips ^ to->slots_seen) & to->slots_out;

        next = LIST_NEXT(to, holding);
        if (!returned && !shm->idle_slots && shared_state(shm->memory, to->local)->ended)
            returned = to->slots_out;
        to->slots_seen = flips;
        if (!(to->slots_out &= ~returned))
            LIST_REMOVE(to, holding);
        for (; returned; returned &= returned - 1)
            if (--shm->slots[bits_first(returned)].holders == 0)
                shm->idle_slots |= bit(bits_first(returned));
    }
}

static int slot_find(const struct shm_endpoint *to, const char *data, uint32_t length,
                     uint64_t round)
{
    for (int i = 0; i < SHARED_SLOTS && round && to->shm->local_count > 2; i++) {
        const struct slot *slot = &to->shm->slots[i];

        if (slot->source == data && slot->round == round && slot->length == length &&
            slot->readers < SHARED_SLOT_READERS && !bits_have(to->slots_out, i))
            return i;
    }
    return -1;
}

static int slot_fill(struct shm_endpoint *to, const char *data, uint32_t length, uint64_t round)
{
    struct shm *shm = to->shm;

    if (!(shm->idle_slots & USUAL_SLOTS))
        slots_collect(shm);
    if (!shm->idle_slots)
        return -1;
    int index = bits_first(shm->idle_slots);

    shm->slots[index] = (struct slot){ data, round, length, 0, 0 };
    timed_copy(&to->mode, shared_slot(shm->memory, shm->local_count, shm->local, index), data,
               length);
    return index;
}

int slot_share(struct shm_endpoint *to, const char *data, uint32_t length, uint64_t round)
{
    struct shm *shm = to->shm;
    int index = slot_find(to, data, length, round);

    if (index < 0 && (index = slot_fill(to, data, length, round)) < 0)
        return -1;
    shm->slots[index].readers++;
    shm->slots[index].holders++;
    shm->idle_slots &= ~bit(index);
    if (!to->slots_out)
        LIST_INSERT_HEAD(&shm->holding, to, holding);
    to->slots_out |= bit(index);
    return index;
}
