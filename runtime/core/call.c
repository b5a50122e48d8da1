/* Packs a call into its signature, compares signatures, and describes them for error messages. */
#include "core/call.h"

#include <inttypes.h>
#include <stdio.h>

#include "reduce/reduce.h"
#include "util/bits.h"

enum {
    TYPE_SHIFT = 4,
    OP_SHIFT = 8,
    ROOT_SHIFT = 11,
    ALGORITHM_SHIFT = 56
};

static const uint64_t count_mask = (UINT64_C(1) << ALGORITHM_SHIFT) - 1;
static const uint64_t device_bit = UINT64_C(1) << 63;

uint32_t call_word(const struct call *call)
{
    bool paired = collective_is_point_to_point(call->collective);

    return (paired ? COLLECTIVE_SEND : call->collective) | (uint32_t)call->type << TYPE_SHIFT |
           (uint32_t)call->op << OP_SHIFT | (paired ? 0 : (uint32_t)call->root << ROOT_SHIFT);
}

/* The count for a signature. All ranks of an allgatherv give the same counts, so a digest of them
 * is used. The ranks of an alltoallv give different ones, so the result is 0. */
static uint64_t call_count(const struct call *call, int size)
{
    uint64_t digest = 0;

    if (!call->out_blocks.counts)
        return call->count;
    for (int rank = 0; rank < size && !call->in_blocks.counts; rank++)
        digest = id_derive(digest, call->out_blocks.counts[rank]);
    return digest & count_mask;
}

struct signature call_signature(const struct call *call, int size,
                                const struct algorithm *algorithm)
{
    uint64_t index = 0;

    while (algorithms[index] && algorithms[index] != algorithm)
        index++;
    if (call->on_device)
        index |= device_bit >> ALGORITHM_SHIFT;
    return (struct signature){ call_word(call), call_count(call, size) | index << ALGORITHM_SHIFT };
}

size_t count_of_word(uint64_t count_word)
{
    return count_word & count_mask;
}

bool signature_differs(struct signature own, const struct envelope *theirs)
{
    uint64_t ignored = signature_collective(own) == COLLECTIVE_ALLTOALLV ? count_mask : 0;

    return own.call != theirs->call || ((own.count_word ^ theirs->count_word) & ~ignored) != 0;
}

static const char *algorithm_name(uint64_t index)
{
    for (uint64_t i = 0; algorithms[i]; i++)
        if (i == index)
            return algorithms[i]->name;
    return "unknown";
}

void signature_describe(struct signature signature, struct signature other,
                        char text[CALL_TEXT_BYTES])
{
    enum collective collective = signature_collective(signature);
    char count[48] = "", op[16] = "", root[24] = "", algorithm[48] = "";

    if (collective == COLLECTIVE_BARRIER) {
        snprintf(text, CALL_TEXT_BYTES, "barrier()");
        return;
    }
    if (collective != COLLECTIVE_ALLGATHERV && collective != COLLECTIVE_ALLTOALLV)
        snprintf(count, sizeof(count), "count %" PRIu64 ", ", signature.count_word & count_mask);
    if (collective_reduces(collective))
        snprintf(op, sizeof(op), ", %s", op_name(signature.call >> OP_SHIFT & 7));
    if (collective_is_rooted(collective))
        snprintf(root, sizeof(root), ", root %u", signature.call >> ROOT_SHIFT);
    if ((signature.count_word ^ other.count_word) & device_bit)
        snprintf(algorithm, sizeof(algorithm), " on %s buffers",
                 signature.count_word & device_bit ? "device" : "host");
    else if (signature.call == other.call &&
             (signature.count_word ^ other.count_word) >> ALGORITHM_SHIFT &&
             (collective == COLLECTIVE_ALLTOALLV ||
              !((signature.count_word ^ other.count_word) & count_mask)))
        snprintf(algorithm, sizeof(algorithm), " with GCOLL_ALGORITHM=%s",
                 algorithm_name((signature.count_word & ~device_bit) >> ALGORITHM_SHIFT));
    snprintf(text, CALL_TEXT_BYTES, "%s(%s%s%s%s)%s",
             collective == COLLECTIVE_SEND ? "send/recv" : collective_name(collective), count,
             type_name(signature.call >> TYPE_SHIFT & 15), op, root, algorithm);
}
