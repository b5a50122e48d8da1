/* Sends a call down the host path or the GPU path, by the kind of memory that its buffers are in.
 * On a machine without a GPU, a program skips the lookup. */
#pragma once

#include "core/submit.h"
#include "gpu/driver/gpu.h"

__attribute__((cold, noinline)) int buffers_sort_and_submit(struct gcoll_comm *comm,
                                                            struct call *call, size_t in_bytes,
                                                            size_t out_bytes,
                                                            gcoll_request **prepared);

/* As request_submit(), for a call that uses `in_bytes` of its input and `out_bytes` of its
 * output. */
__attribute__((always_inline)) static inline int buffers_submit(struct gcoll_comm *comm,
                                                                struct call *call, size_t in_bytes,
                                                                size_t out_bytes,
                                                                gcoll_request **prepared)
{
    return __builtin_expect(!atomic_load_explicit(&gpu_is_possible, memory_order_relaxed), true)
               ? request_submit(comm, call, prepared)
               : buffers_sort_and_submit(comm, call, in_bytes, out_bytes, prepared);
}
