/* accuracy COUNT...: reductions whose partial results would round or overflow in their own type.
 * Rank 0 prints the largest error of a bfloat16 result. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "check.h"

enum {
    PERIOD = 509
};

enum collective {
    ALLREDUCE,
    REDUCE,
    REDUCE_SCATTER,
    COLLECTIVES
};

static gcoll_comm *world;
static int rank, size;
static double worst_error;

/* With `count` elements for each rank that gets a result. False for one that gets none. */
static int reduction_run(enum collective collective, const void *in, void *out, size_t count,
                         gcoll_type type, gcoll_op op)
{
    int root = size / 2;

    OK(collective == ALLREDUCE ? gcoll_allreduce(world, in, out, count, type, op, NULL)
       : collective == REDUCE  ? gcoll_reduce(world, in, out, count, type, op, root, NULL)
                               : gcoll_reduce_scatter(world, in, out, count, type, op, NULL));
    return collective != REDUCE || rank == root;
}

static double bfloat16_value(uint16_t bits)
{
    union {
        uint32_t bits;
        float value;
    } wide = { (uint32_t)bits << 16 };

    return wide.value;
}

/* Even elements are between 0.5 and 1.5, and odd ones are round 0, where sums cancel. */
static uint16_t bfloat16_draw(int from, size_t index)
{
    uint64_t random = ((uint64_t)from * PERIOD + index + 1) * 0x9e3779b97f4a7c15U;

    random = (random ^ random >> 29) * 0xd6e8feb86659fd93U;
    union {
        float value;
        uint32_t bits;
    } wide = { (float)(random >> 40) / 0x1p24F + (index % 2 ? -0.5F : 0.5F) };

    return (uint16_t)(wide.bits >> 16);
}

static void same_bits_check(const void *result, size_t bytes)
{
    char *first = memcpy(zeroed(bytes), result, bytes);

    OK(gcoll_broadcast(world, first, bytes, GCOLL_UINT8, 0, NULL));
    CHECK(memcmp(first, result, bytes) == 0);
    free(first);
}

static void bfloat16_check(enum collective collective, size_t count, gcoll_op op,
                           const double *sums)
{
    size_t all = collective == REDUCE_SCATTER ? count * size : count;
    size_t first = collective == REDUCE_SCATTER ? count * rank : 0;
    uint16_t *in = zeroed(all * sizeof(*in)),
             *out = count % 2 ? in + first : zeroed(count * sizeof(*out));
    double errors[2] = { 0, 0 }, squares[2] = { 0, 0 };

    for (size_t i = 0; i < all; i++)
        in[i] = i < PERIOD ? bfloat16_draw(rank, i) : in[i - PERIOD];
    int has_result = reduction_run(collective, in, out, count, GCOLL_BFLOAT16, op);

    for (size_t i = 0; i < count && has_result; i++) {
        size_t index = (first + i) % PERIOD;
        double exact = sums[index] / (op == GCOLL_AVG ? size : 1),
               error = bfloat16_value(out[i]) - exact;

        errors[index % 2] += error * error;
        squares[index % 2] += exact * exact;
    }
    for (int odd = 0; odd < 2; odd++)
        worst_error = fmax(worst_error, squares[odd] ? sqrt(errors[odd] / squares[odd]) : 0);
    CHECK(worst_error <= 0.004);
    if (collective == ALLREDUCE)
        same_bits_check(out, count * sizeof(*out));
    if (out != in + first)
        free(out);
    free(in);
}

/* Every rank but the last gives `common`. */
static void uniform_check(size_t count, gcoll_type type, gcoll_op op, size_t width,
                          const void *common, const void *last, const void *expected)
{
    char *in = zeroed(count * size * width), *out = zeroed(count * width);

    for (size_t i = 0; i < count * size; i++)
        memcpy(in + i * width, rank == size - 1 ? last : common, width);
    for (enum collective collective = 0; collective < COLLECTIVES; collective++) {
        int has_result =
            reduction_run(collective, in, memset(out, 0, count * width), count, type, op);

        for (size_t i = 0; i < count && has_result; i++)
            CHECK(memcmp(out + i * width, expected, width) == 0);
    }
    free(in);
    free(out);
}

#define MEAN_CHECK(count, type, element, common, last, mean)                                       \
    uniform_check(count, type, GCOLL_AVG, sizeof(element), &(element){ common },                   \
                  &(element){ last }, &(element){ mean })

/* The floats have few enough bits for their sums to be exact. */
static void extremes_check(size_t count)
{
    const uint16_t float16_1100 = 0x644c, largest_bfloat16 = 0x7f7f;

    MEAN_CHECK(count, GCOLL_INT8, int8_t, 100, 100, 100);
    MEAN_CHECK(count, GCOLL_INT8, int8_t, INT8_MIN, INT8_MIN + 1, INT8_MIN + 1);
    MEAN_CHECK(count, GCOLL_UINT8, uint8_t, UINT8_MAX, UINT8_MAX - 1, UINT8_MAX - 1);
    MEAN_CHECK(count, GCOLL_INT32, int32_t, INT32_MIN, INT32_MIN + 1, INT32_MIN + 1);
    MEAN_CHECK(count, GCOLL_UINT32, uint32_t, UINT32_MAX, UINT32_MAX - 1, UINT32_MAX - 1);
    MEAN_CHECK(count, GCOLL_INT64, int64_t, INT64_MIN, INT64_MIN + 1, INT64_MIN + 1);
    MEAN_CHECK(count, GCOLL_UINT64, uint64_t, UINT64_MAX, UINT64_MAX - 1, UINT64_MAX - 1);
    MEAN_CHECK(count, GCOLL_FLOAT16, uint16_t, float16_1100, float16_1100, float16_1100);
    MEAN_CHECK(count, GCOLL_BFLOAT16, uint16_t, largest_bfloat16, largest_bfloat16,
               largest_bfloat16);
    MEAN_CHECK(count, GCOLL_FLOAT32, float, 0x1.fp127F, 0x1.fp127F, 0x1.fp127F);
    MEAN_CHECK(count, GCOLL_FLOAT64, double, -0x1.fp1023, -0x1.fp1023, -0x1.fp1023);
}

int main(int argc, char **argv)
{
    double sums[PERIOD] = { 0 };

    world = comm_named("world");
    rank = gcoll_rank(world);
    size = gcoll_size(world);
    for (size_t i = 0; i < PERIOD; i++)
        for (int from = 0; from < size; from++)
            sums[i] += bfloat16_value(bfloat16_draw(from, i));
    for (int i = 1; i < argc; i++) {
        size_t count = strtoul(argv[i], NULL, 10);

        for (enum collective collective = 0; collective < COLLECTIVES; collective++) {
            size_t each = collective == REDUCE_SCATTER ? count / size + 1 : count;

            bfloat16_check(collective, each, GCOLL_SUM, sums);
            bfloat16_check(collective, each, GCOLL_AVG, sums);
        }
        extremes_check(count / size / 4 + 1);
    }
    OK(gcoll_allreduce(world, &worst_error, &worst_error, 1, GCOLL_FLOAT64, GCOLL_MAX, NULL));
    if (rank == 0)
        printf("largest error: %.2f%% rms\n", 100 * worst_error);
    printf("rank %d is right\n", rank);
    return EXIT_SUCCESS;
}
