/* Summarises timings, and decides whether a gain exceeds the noise. */
#include "cli/bench/spread.h"

#include <stdlib.h>

static const double least_gain = 1.05;

static int number_compare(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;

    return (x > y) - (x < y);
}

/* Sorts the values, and leaves `outliers` at each end out of the range. */
static struct spread spread_of(double values[BATCHES], int outliers)
{
    qsort(values, BATCHES, sizeof(*values), number_compare);
    return (struct spread){ values[BATCHES / 2], values[outliers], values[BATCHES - 1 - outliers] };
}

struct spread timing_spread(const struct timing *timing)
{
    struct timing sorted = *timing;

    return spread_of(sorted.us, 0);
}

struct spread gain_spread(const struct timing *baseline, const struct timing *candidate)
{
    double ratios[BATCHES];

    for (int i = 0; i < BATCHES; i++)
        ratios[i] = baseline->us[i] / candidate->us[i];
    return spread_of(ratios, 1);
}

bool gain_is_clear(struct spread gain)
{
    return gain.median >= least_gain && gain.median > gain.high / gain.low;
}

int gain_find_best(const struct timing *baseline, const struct timing *candidates, int count)
{
    double most = 0;
    int best = -1;

    for (int i = 0; i < count; i++) {
        struct spread gain = gain_spread(baseline, &candidates[i]);

        if (gain_is_clear(gain) && gain.median > most) {
            most = gain.median;
            best = i;
        }
    }
    return best;
}
