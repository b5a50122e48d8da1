/* Keeps a profile page's bins of waiting time, and its list of communicators. */
#include "proto/profile.h"

#include <string.h>
#include <sys/param.h>

#include "util/text.h"

static void bins_widen(struct profile_waits *waits)
{
    for (uint32_t i = 0; i < PROFILE_BINS; i++) {
        uint32_t merged = (i + (waits->first_bin & 1)) / 2;
        uint64_t ns = waits->ns[i];
        uint8_t has_call = waits->has_call[i];

        waits->ns[i] = waits->has_call[i] = 0;
        waits->ns[merged] += ns;
        waits->has_call[merged] |= has_call;
    }
    waits->first_bin /= 2;
    waits->shift++;
}

/* A time before the first bin counts for that: the agent corrects the origin once, a little. */
static uint32_t bin_at(struct profile_waits *waits, uint64_t ns)
{
    if (waits->shift == 0) {
        waits->shift = PROFILE_MIN_SHIFT;
        waits->first_bin = ns >> PROFILE_MIN_SHIFT;
    }
    for (;; bins_widen(waits)) {
        uint64_t bin = MAX(ns >> waits->shift, waits->first_bin) - waits->first_bin;

        if (bin < PROFILE_BINS || waits->shift >= PROFILE_MAX_SHIFT)
            return (uint32_t)MIN(bin, PROFILE_BINS - 1);
    }
}

void profile_waits_add(struct profile_waits *waits, uint64_t from_ns, uint64_t to_ns)
{
    if (to_ns <= from_ns)
        return;
    if (waits->shift == 0)
        bin_at(waits, from_ns);
    uint32_t last = bin_at(waits, to_ns);

    waits->total_ns += to_ns - from_ns;
    for (uint32_t bin = bin_at(waits, from_ns); bin < last; bin++) {
        uint64_t end_ns = (waits->first_bin + bin + 1) << waits->shift;

        waits->ns[bin] += end_ns - from_ns;
        from_ns = end_ns;
    }
    waits->ns[last] += to_ns - from_ns;
}

void profile_waits_note_call(struct profile_waits *waits, uint64_t at_ns)
{
    waits->has_call[bin_at(waits, at_ns)] = true;
}

uint32_t profile_comm_find(struct profile_comm *comms, uint32_t *count, uint32_t room,
                           const char *name, uint32_t size, uint32_t nodes)
{
    uint32_t index = 0, known = MIN(*count, room);

    while (index < known && (comms[index].size != size || comms[index].nodes != nodes ||
                             strncmp(comms[index].name, name, PROFILE_NAME_BYTES) != 0))
        index++;
    if (index < known || known == room)
        return MIN(index, room - 1);
    bool fits = index < room - 1;

    comms[index] = (struct profile_comm){ .size = fits ? size : 0, .nodes = fits ? nodes : 0 };
    text_copy(comms[index].name, PROFILE_NAME_BYTES, fits ? name : PROFILE_OTHER_COMMS);
    *count = index + 1;
    return index;
}
