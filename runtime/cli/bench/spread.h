/* The statistics of `gcoll bench` and `gcoll tune`: the spread of a timing, and whether one
 * algorithm is faster than another by more than the noise. Nothing here reads a clock. */
#pragma once

#include <stdbool.h>

enum {
    BATCHES = 9
};

/* Microseconds per call in each batch. Timings that are compared take their batches in turns. */
struct timing {
    double us[BATCHES];
};

struct spread {
    double median, low, high;
};

/* The median batch, the fastest and the slowest. */
struct spread timing_spread(const struct timing *timing);

/* How many times as fast the candidate is, batch by batch, which cancels what slows both alike. The
 * range leaves out the lowest and the highest ratio, since one interrupt can spoil a batch. */
struct spread gain_spread(const struct timing *baseline, const struct timing *candidate);

/* Whether the gain is worth a rule: at least 5%, and larger than its own range is wide. */
bool gain_is_clear(struct spread gain);

/* The index of the largest clear gain over the baseline, or -1 if none is clear. */
int gain_find_best(const struct timing *baseline, const struct timing *candidates, int count);
