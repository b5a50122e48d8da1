/* The targets need the names of types, and none of the kernels, which are slow to compile. */
#include "reduce/reduce.h"

const struct reduce_kernels reduce_portable, reduce_avx2, reduce_avx512;
