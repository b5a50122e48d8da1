/* Picks the kernels for this CPU, reduces through partial results, and names types and
 * operations. */
#include "reduce/reduce.h"

/* Few enough elements for their partial results to stay in the L1 cache. */
enum {
    BLOCK = 512
};

extern const struct reduce_kernels reduce_portable;

#ifdef __x86_64__
extern const struct reduce_kernels reduce_avx2, reduce_avx512;

const struct reduce_kernels *reduce_kernels(int index)
{
    static const struct reduce_kernels *const sets[] = { &reduce_avx512, &reduce_avx2,
                                                         &reduce_portable };
    bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                  __builtin_cpu_supports("avx512vl");

    /* Every CPU with AVX2 also converts float16. */
    index += avx512 ? 0 : __builtin_cpu_supports("avx2") ? 1 : 2;
    return index < 3 ? sets[index] : NULL;
}
#else
const struct reduce_kernels *reduce_kernels(int index)
{
    return index == 0 ? &reduce_portable : NULL;
}
#endif

void accumulate(const struct reduce_kernels *kernels, gcoll_type type, gcoll_op op,
                struct accumulation how, void *result, const void *a, const void *b, size_t count)
{
    _Alignas(64) struct limbs first[BLOCK], second[BLOCK];
    size_t wide = partial_bytes(type), narrow = type_bytes(type);
    int ranks = op == GCOLL_AVG ? how.ranks : 1;
    bool is_final = !(how.form & FORM_PARTIAL_RESULT);

    for (size_t done = 0; done < count; done += BLOCK) {
        size_t length = count - done < BLOCK ? count - done : BLOCK;
        void *sum = is_final ? (char *)first : (char *)result + done * wide;
        const void *x = first, *y = a ? second : sum;

        if (how.form & FORM_PARTIAL_B)
            y = (const char *)b + done * wide;
        else
            kernels->widen[type]((void *)y, (const char *)b + done * narrow, length, ranks);
        if (how.form & FORM_PARTIAL_A)
            x = (const char *)a + done * wide;
        else if (a)
            kernels->widen[type](first, (const char *)a + done * narrow, length, ranks);
        if (a)
            kernels->reduce[partial_type(type)][op](sum, x, y, length * partial_numbers(type));
        if (is_final)
            kernels->finish[type]((char *)result + done * narrow, a ? sum : y, length, ranks);
    }
}

const char *type_name(gcoll_type type)
{
    static const char *const names[TYPE_COUNT] = {
        "int8",   "uint8",   "int32",    "uint32",  "int64",
        "uint64", "float16", "bfloat16", "float32", "float64",
    };

    return (unsigned)type < TYPE_COUNT ? names[type] : "unknown";
}

const char *op_name(gcoll_op op)
{
    static const char *const names[OP_COUNT] = { "sum", "prod", "min", "max",
                                                 "avg", "band", "bor", "bxor" };

    return (unsigned)op < OP_COUNT ? names[op] : "unknown";
}
