/* The monotonic clock, for deadlines and timing. */
#pragma once

#include <stdint.h>
#include <time.h>

static inline int64_t clock_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline int64_t clock_ms(void)
{
    return clock_ns() / 1000000;
}

/* Moves only with the kernel's tick, every 1 to 10 ms, and is several times cheaper to read. */
static inline int64_t clock_coarse_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* A timeout for poll(). */
static inline int clock_ms_until(int64_t deadline_ms)
{
    int64_t left = deadline_ms - clock_ms();

    return left < 0 ? 0 : left > INT32_MAX ? INT32_MAX : (int)left;
}
