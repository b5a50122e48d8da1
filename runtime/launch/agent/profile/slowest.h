/* Decides whether one rank makes the others wait. Ranks that keep in step all take the same time,
 * so the one that works longest is the one that waits least.
 *
 * The time in which all ranks make calls is cut into intervals, in each of which the suspect begins
 * a call; so one long delay counts once. The first is left out, because ranks start at different
 * times. The suspect is named only if both hold:
 * - It waits least in so many intervals that, among equal ranks, any one would do so by chance in
 *   under one step in a thousand. That assumes nothing about the noise.
 * - Without the best and the worst interval, it works 5% longer than the median of the others, and
 *   that is 2% of the time. */
#pragma once

#include "launch/agent/profile/node_report.h"

struct slowest {
    int rank; /* -1 for nobody */
    int intervals, last_in;
    double lost_seconds, lost_share; /* by the median rank, in those intervals */
};

/* `ranks` has NULL for one that has not reported. */
struct slowest slowest_find(const struct rank_report *const *ranks, int count);
