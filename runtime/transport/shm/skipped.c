/* Marks an inbox's skipped cells for its writers, watches them, and gives them back. */
#include "transport/shm/skipped.h"

#include <string.h>

/* A cell's mark. Writers leave out both kinds of marked cell. */
enum {
    UNMARKED,
    AWAITED,
    RELEASED
};

static bool is_stamped(const struct skipped *skipped, uint64_t position)
{
    return cell_is_stamped(&skipped->inbox->cells[cell_index(skipped->shape, position)], position);
}

static _Atomic uint8_t *mark_of(const struct skipped *skipped, uint64_t position)
{
    return &skipped->inbox->skipped[cell_index(skipped->shape, position)];
}

uint64_t skipped_add(struct skipped *skipped, uint64_t head)
{
    /* A writer stamps a cell before it reserves the next, so at most its last run is skipped. Only
     * a run's first cell gets a stamp, so the run is skipped whole. */
    uint64_t tail = atomic_load(&skipped->inbox->tail);

    for (; head != tail && !is_stamped(skipped, head); head++) {
        _Atomic uint8_t *mark = mark_of(skipped, head);

        if (*mark == UNMARKED) {
            skipped->awaited[skipped->count++] = head;
            *mark = AWAITED;
            skipped->inbox->skipped_count++;
        } else if (*mark == RELEASED) {
            *mark = UNMARKED;
            skipped->inbox->skipped_count--;
        }
    }
    return head;
}

int skipped_find_stamped(const struct skipped *skipped)
{
    for (int i = 0; i < skipped->count; i++)
        if (is_stamped(skipped, skipped->awaited[i]))
            return i;
    return -1;
}

void skipped_release(struct skipped *skipped, int index, int run)
{
    uint64_t *first = skipped->awaited + index;

    for (int i = 0; i < run; i++)
        *mark_of(skipped, first[i]) = RELEASED;
    skipped->count -= run;
    memmove(first, first + run, (skipped->count - index) * sizeof(*first));
}

void skipped_release_abandoned(struct skipped *skipped, void *memory, int local_count, int owner)
{
    for (int local = 0; local < local_count; local++) {
        struct rank_state *state = shared_state(memory, local);

        if (atomic_load(&state->writing) == owner + 1U && !atomic_load(&state->ended))
            return;
    }
    /* In this order: a writer stamps its cell before it ends or says that it has finished. */
    if (skipped_find_stamped(skipped) < 0)
        skipped_release(skipped, 0, skipped->count);
}
