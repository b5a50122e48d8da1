/* Times ordinary against streaming stores, and copies with the faster kind. */
#include "transport/shm/shm_copy.h"

#include "util/clock.h"
#include "util/nt_copy.h"

enum {
    COPIES_PER_TRIAL = 32,
    MIN_TIMED_BYTES = 4096
};

/* Nanoseconds a byte by which streaming must win, because the reader then misses the cache. */
static const float streaming_handicap = 0.045F;

static void copy(bool streams, char *to, const char *from, size_t bytes)
{
    if (streams)
        stream_copy(to, from, bytes);
    else
        memcpy(to, from, bytes);
    stream_fence();
}

float cost_since(int64_t began_ns, size_t bytes)
{
    return (float)(clock_ns() - began_ns) / (float)bytes;
}

float cost_update(float known, float sample)
{
    /* A slow sample may be a page fault or another process, so it counts for little. */
    return known == 0 ? sample : (known + (sample < 2 * known ? sample : 2 * known)) / 2;
}

void timed_copy(struct store_mode *mode, char *to, const char *from, size_t bytes)
{
    if (bytes < MIN_TIMED_BYTES) {
        memcpy(to, from, bytes);
        return;
    }
    unsigned turn = mode->copies++ % COPIES_PER_TRIAL;

    if (turn > 1) {
        copy(mode->streams, to, from, bytes);
        return;
    }
    /* The order alternates, because the first copy of a call often finds its source colder. */
    bool streams = (turn + mode->copies / COPIES_PER_TRIAL) % 2;
    int64_t began_ns = clock_ns();

    copy(streams, to, from, bytes);
    mode->ns_per_byte[streams] =
        cost_update(mode->ns_per_byte[streams], cost_since(began_ns, bytes));
    mode->streams = mode->ns_per_byte[true] + streaming_handicap < mode->ns_per_byte[false];
}
