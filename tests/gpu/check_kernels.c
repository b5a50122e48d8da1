/* The reduction kernels against the host's, bit for bit, and their speed against a copy's. */
#include <string.h>

#include "reduce/reduce.h"
#include "tests/gpu/device.h"
#include "util/clock.h"

enum {
    CASE_BYTES = 20000,
    ROOM = CASE_BYTES + 64,
    RANKS = 7,
    TIMED_CALLS = 20
};

static const double goal = 0.85;

/* Bytes that are mostly extreme make zeros of both signs, subnormals, infinities and NaNs. */
static void bytes_draw(char *bytes, size_t count)
{
    static const unsigned char extremes[] = { 0, 0, 0, 0x80, 0x7f, 0xff, 0x7c, 0xf0 };

    for (size_t i = 0; i < count; i++) {
        uint64_t draw = random_next();

        bytes[i] = (char)(draw % 3 && i < count / 2 ? extremes[draw >> 8 & 7] : draw >> 16);
    }
}

/* Turns random elements into partial results that a reduction could have made. */
static void partials_make(gcoll_type type, gcoll_op op, char *buffer, size_t count)
{
    static char elements[ROOM];

    memcpy(elements, buffer, count * type_bytes(type));
    accumulate(reduce_kernels(0), type, op,
               (struct accumulation){ FORM_ACCUMULATES | FORM_PARTIAL_RESULT, RANKS }, buffer, NULL,
               elements, count);
}

static void case_check(struct mirror all, gcoll_type type, gcoll_op op, int variant, unsigned form)
{
    static char expected[3 * ROOM];
    const struct reduce_kernels *host = reduce_kernels(0);
    size_t width = form ? partial_bytes(type) : type_bytes(type);
    size_t count = variant == 3 ? 1 : CASE_BYTES / width - variant;
    /* Aligned, equally skewed, unequally skewed, and shorter than the skew. */
    size_t result = variant ? width : 0, a = ROOM + result;
    size_t b = 2 * ROOM + (variant == 2 ? 0 : result);
    struct gpu_reduction work = { all.device + result,   all.device + a, all.device + b, count, op,
                                  .how = { form, RANKS } };

    bytes_draw(all.host, ROOM);
    bytes_draw(all.host + ROOM, ROOM);
    bytes_draw(all.host + 2 * ROOM, ROOM);
    if (form & FORM_PARTIAL_A)
        partials_make(type, op, all.host + a, count);
    if (form & FORM_PARTIAL_B)
        partials_make(type, op, all.host + b, count);
    memcpy(expected, all.host, sizeof(expected));
    if (form)
        accumulate(host, type, op, work.how, expected + result, expected + a, expected + b, count);
    else
        host->reduce[type][op](expected + result, expected + a, expected + b, count);
    mirror_upload(all, sizeof(expected));
    GPU(driver->reduce(type, work, stream));
    mirror_download(all, sizeof(expected));
    GPU(driver->stream_finish(stream));
    if (memcmp(all.host, expected, sizeof(expected)) != 0) {
        fprintf(stderr, "%s of %s differs from the host's in variant %d, form %u\n", op_name(op),
                type_name(type), variant, form);
        exit(EXIT_FAILURE);
    }
}

/* GB/s that are read and written. Without a type, of a copy. */
static double bandwidth_measure(char *memory, size_t bytes, const gcoll_type *type)
{
    int64_t began_ns = 0;

    for (int i = -1; i < TIMED_CALLS; i++) {
        if (i == 0) {
            GPU(driver->stream_finish(stream));
            began_ns = clock_ns();
        }
        if (type)
            GPU(driver->reduce(*type,
                               (struct gpu_reduction){ memory, memory + bytes, memory + 2 * bytes,
                                                       bytes / type_bytes(*type), .op = GCOLL_SUM },
                               stream));
        else
            GPU(driver->copy(memory, memory + bytes, bytes, stream));
    }
    GPU(driver->stream_finish(stream));
    return (double)bytes * (type ? 3 : 2) * TIMED_CALLS / (double)(clock_ns() - began_ns);
}

void kernels_check(bool quick)
{
    size_t bytes = quick ? 64 << 10 : 512 << 20;
    int cases = 0;
    void *memory;

    device_open();
    struct mirror all = mirror_make(3 * ROOM);

    for (gcoll_type type = 0; (int)type < TYPE_COUNT; type++) {
        for (gcoll_op op = 0; (int)op < OP_COUNT && reduce_kernels(0)->reduce[type][op]; op++) {
            for (int variant = 0; variant < 4 && op != GCOLL_AVG; variant++, cases++)
                case_check(all, type, op, variant, 0);
            for (int form = 0; form < 8 && reduction_accumulates(type, op, RANKS); form++, cases++)
                case_check(all, type, op, form % 3, FORM_ACCUMULATES | form << 1);
        }
    }
    printf("%s: %d reductions have the host's bits\n", device->vendor->name, cases);
    GPU(driver->allocate(3 * bytes, false, &memory));
    double copy = bandwidth_measure(memory, bytes, NULL);

    printf("%-16s %8.1f GB/s, with buffers of %zu KiB\n", "copy", copy, bytes >> 10);
    for (gcoll_type type = 0; (int)type < TYPE_COUNT; type++) {
        double share = bandwidth_measure(memory, bytes, &type) / copy;

        printf("sum of %-9s %8.1f GB/s, %3.0f%% of the copy%s\n", type_name(type), share * copy,
               100 * share, share < goal ? ": below the goal of 85%" : "");
    }
}
