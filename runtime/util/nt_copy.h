/* Copies with non-temporal stores, which bypass the cache, for data that this core will not read
 * again. Plain memcpy() on machines other than x86-64. */
#pragma once

#include <stdint.h>
#include <string.h>

#ifdef __x86_64__
#include <emmintrin.h>

/* Other cores may not see the bytes until stream_fence(). */
static inline void stream_copy(char *to, const char *from, size_t bytes)
{
    size_t done = -(uintptr_t)to % 64;

    if (bytes < done + 64) {
        memcpy(to, from, bytes);
        return;
    }
    if (done > 0)
        memcpy(to, from, done);
    for (; done + 64 <= bytes; done += 64) {
#pragma GCC unroll 4
        for (size_t i = done; i < done + 64; i += 16)
            _mm_stream_si128((void *)(to + i), _mm_loadu_si128((const void *)(from + i)));
    }
    if (done < bytes)
        memcpy(to + done, from + done, bytes - done);
}

static inline void stream_fence(void)
{
    _mm_sfence();
}
#else
static inline void stream_copy(char *to, const char *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

static inline void stream_fence(void)
{
}
#endif
