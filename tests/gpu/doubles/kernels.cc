/* gcoll's kernels as host functions, each call being one GPU thread. */
#define KERNEL extern "C" void
#define DEVICE static inline
#define BLOCK double_block
#define THREAD double_thread

extern "C" {
__thread unsigned double_block, double_thread;
}

#include "gpu/driver/gpu_kernels.cu"

extern "C" void (*const double_reduce_kernels[])(gpu_reduction) = {
    gcoll_reduce_0, gcoll_reduce_1, gcoll_reduce_2, gcoll_reduce_3, gcoll_reduce_4,
    gcoll_reduce_5, gcoll_reduce_6, gcoll_reduce_7, gcoll_reduce_8, gcoll_reduce_9,
};
