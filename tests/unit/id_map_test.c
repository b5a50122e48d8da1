/* The ID map against a plain array, and the length of its chains under the engine's IDs. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "tests/engine/dice.h"
#include "util/id_map.h"

enum {
    SEEDS = 20,
    STEPS = 20000,
    MAX_IDS = 2000,
    MANY = 100000
};

static struct id_entry *entry_add(struct id_map *map, uint64_t id)
{
    struct id_entry *entry = calloc(1, sizeof(*entry));

    if (!entry)
        abort();
    entry->id = id;
    id_map_add(map, entry);
    return entry;
}

/* Odd seeds use IDs that share their low bits, and so a few long chains. */
static void the_map_holds_what_an_array_does(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct id_entry *entries[MAX_IDS] = { NULL };
        struct id_map map = { 0 };
        uint64_t dice = seed;
        int ids = seed < 4 ? 1 + (int)seed : 1 + dice_below(&dice, MAX_IDS);
        size_t count = 0;

        for (int step = 0; step < STEPS; step++) {
            int index = dice_below(&dice, ids);
            uint64_t id = seed % 2 ? (uint64_t)index << 40 | index % 16 : id_derive(seed, index);

            assert_ptr_equal(id_map_find(&map, id), entries[index]);
            if (!entries[index]) {
                entries[index] = entry_add(&map, id);
                count++;
            } else if (dice_one_in(&dice, 2)) {
                id_map_remove(&map, entries[index]);
                free(entries[index]);
                entries[index] = NULL;
                count--;
            }
            assert_int_equal(map.count, count);
        }
        id_map_free(&map);
    }
}

static void chains_stay_short(void **state)
{
    struct id_map map = { 0 };
    size_t total = 0;

    (void)state;
    for (int i = 0; i < MANY; i++)
        entry_add(&map, id_derive(7, i));
    assert_in_range(map.mask + 1, MANY, 2 * MANY);
    for (size_t i = 0; i <= map.mask; i++) {
        size_t length = 0;

        for (const struct id_entry *entry = map.buckets[i]; entry; entry = entry->next)
            length++;
        assert_in_range(length, 0, 10);
        total += length;
    }
    assert_int_equal(total, MANY);
    id_map_free(&map);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_map_holds_what_an_array_does),
        cmocka_unit_test(chains_stay_short),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
