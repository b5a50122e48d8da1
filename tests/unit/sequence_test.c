/* Sequences against the arrays from which they were made. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "util/bits.h"
#include "util/sequence.h"

static void a_sequence_has_the_values_of_its_array(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 2000; seed++) {
        int values[200], count = 1 + (int)(seed % 200), stride = 1, end;
        struct sequence sequence, twin;

        for (int i = 0; i < count; i++) {
            uint64_t random = id_derive(seed, i);
            bool breaks = i == 0 || random % (1 + seed % 67) == 0;

            stride = breaks ? (int)(random >> 8 & 15) - 7 : stride;
            values[i] = breaks ? (int)(random >> 16 & 4095) : values[i - 1] + stride;
        }
        assert_true(sequence_make(&sequence, values, count));
        assert_in_range(sequence_bytes(&sequence), 0, count * sizeof(int));
        for (int i = 0; i < count; i++) {
            struct run run = sequence_run(&sequence, i, &end);

            assert_int_equal(sequence_at(&sequence, i), values[i]);
            assert_in_range(end, i + 1, count);
            assert_int_equal(run.first + (end - 1 - i) * run.stride, values[end - 1]);
        }
        values[id_derive(seed, 999) % count] += (int)(seed % 2);
        assert_true(sequence_make(&twin, values, count));
        assert_int_equal(sequences_equal(&sequence, &twin), seed % 2 == 0);
        free(sequence.storage);
        free(twin.storage);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(a_sequence_has_the_values_of_its_array) };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
