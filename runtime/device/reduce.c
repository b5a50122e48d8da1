#include "device/reduce.h"

#include <stdbool.h>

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
