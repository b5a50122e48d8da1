#include <stdio.h>

#include "tests/unit/step_fixture.h"
#include "util/bits.h"
#include "util/bounds.h"
#include "util/ranges.h"

enum {
    MAX_SEEN = 300
};

struct seen {
    int count, ranks[MAX_SEEN];
};

static void rank_note(uint32_t rank, void *context)
{
    struct seen *seen = context;

    assert_in_range(seen->count, 0, MAX_SEEN - 1);
    seen->ranks[seen->count++] = (int)rank;
}

static struct seen ranks_read(const char *text, uint32_t limit)
{
    struct seen seen = { 0 };

    rank_list_each(text, limit, rank_note, &seen);
    return seen;
}

/* Runs with strides that lead up or down, as the members of a subset may. */
static struct seen ranks_draw(uint64_t seed)
{
    struct seen drawn = { 1 + (int)(id_derive(seed, 0) % MAX_SEEN), { MAX_RANKS / 2 } };

    for (int i = 1, stride = 1; i < drawn.count; i++) {
        if (id_derive(seed, i) % 4 == 0)
            stride = (int)(id_derive(~seed, i) % 12) - 3;
        drawn.ranks[i] = drawn.ranks[i - 1] + stride;
    }
    return drawn;
}

static void ranks_are_written_as_runs(void **state)
{
    char text[64];

    (void)state;
    rank_list_write(&(struct sequence){ 7, .storage = (int[]){ 0, 1, 2, 16, 24, 32, 7 } }, text,
                    sizeof(text));
    assert_string_equal(text, "0-2,16-32:8,7");
    rank_list_write(&(struct sequence){ MAX_RANKS, .stride = 1 }, text, sizeof(text));
    assert_string_equal(text, "0-2097151");
}

static void written_ranks_read_back_whole_or_as_their_start(void **state)
{
    char text[10 * MAX_SEEN];

    (void)state;
    for (uint64_t seed = 0; seed < 500; seed++) {
        struct seen drawn = ranks_draw(seed);

        rank_list_write(&(struct sequence){ drawn.count, .storage = drawn.ranks }, text,
                        sizeof(text));
        struct seen whole = ranks_read(text, MAX_RANKS);

        assert_memory_equal(&whole, &drawn, sizeof(drawn));
        rank_list_write(&(struct sequence){ drawn.count, .storage = drawn.ranks }, text, 1 + seed);
        struct seen cut = ranks_read(text, MAX_RANKS);

        assert_in_range(strlen(text), 0, seed);
        assert_memory_equal(cut.ranks, drawn.ranks, cut.count * sizeof(int));
    }
}

static void reading_ranks_is_bounded_and_stops_at_a_fault(void **state)
{
    (void)state;
    assert_int_equal(ranks_read("2-2000000", 5).count, 3);
    assert_int_equal(ranks_read("0-4,0-4,0-4", 5).count, 5);
    assert_int_equal(ranks_read("0-1,2-4:0,3", 5).count, 2);
    assert_int_equal(ranks_read("1,99999999999999999999,2", 5).count, 1);
    assert_int_equal(ranks_read("", 5).count, 0);
}

static void name_note(const char *name, void *names)
{
    error_append(names, "%s ", name);
}

static void names_check(const char *list, const char *expected)
{
    struct error names = { "" };

    assert_true(node_list_each(list, name_note, &names));
    assert_string_equal(names.text, expected);
}

static void node_lists_expand_as_in_slurm(void **state)
{
    (void)state;
    names_check("n[1-3,07],login", "n1 n2 n3 n07 login ");
    names_check("a[9-10],b[009-010]", "a9 a10 b009 b010 ");
    names_check("n[0-1],n0,n[00]", "n0 n1 n0 n00 ");
    names_check("", "");
}

static void drawn_node_lists_expand_to_their_names(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 500; seed++) {
        struct error list = { "" }, names = { "" };

        for (uint64_t part = 0; part <= seed % 4; part++) {
            uint64_t draw = id_derive(seed, part);
            int width = (int)(draw % 6), first = (int)(draw >> 8 & 127);
            int last = first + (int)(draw >> 16 & 15);

            error_append(&list, "%sr%d-n[%0*d-%0*d]", part ? "," : "", (int)part, width, first,
                         width, last);
            for (int number = first; number <= last; number++)
                error_append(&names, "r%d-n%0*d ", (int)part, width, number);
        }
        names_check(list.text, names.text);
    }
}

static void name_count(const char *name, void *count)
{
    (void)name;
    ++*(long *)count;
}

static void bad_and_endless_node_lists_are_refused(void **state)
{
    static const char *const lists[] = {
        "n[1-3", "n[3-1]",   "n[]",        "n[a]",         "n[1-]",
        "n[1]x", "n[1-5:2]", "n[0-65536]", "n[1-65536],m", "n[0-99999999999999999999]",
        NULL
    };
    long count = 0;

    (void)state;
    assert_true(node_list_each("n[1-65536]", name_count, &count));
    assert_int_equal(count, MAX_NODES);
    for (const char *const *list = lists; *list; list++)
        if (node_list_each(*list, name_count, &count))
            fail_msg("%s was taken", *list);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_are_written_as_runs),
        cmocka_unit_test(written_ranks_read_back_whole_or_as_their_start),
        cmocka_unit_test(reading_ranks_is_bounded_and_stops_at_a_fault),
        cmocka_unit_test(node_lists_expand_as_in_slurm),
        cmocka_unit_test(drawn_node_lists_expand_to_their_names),
        cmocka_unit_test(bad_and_endless_node_lists_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
