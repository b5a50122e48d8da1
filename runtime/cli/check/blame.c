/* Judges a rail's ports by their trials. A port is compared with the rail's other ports and not
 * with the speed that it states, which the CPUs may be unable to fill. */
#include <stdlib.h>
#include <sys/param.h>

#include "cli/check/evidence.h"

#define SLOW_SHARE                                                                                 \
    0.6 /* of the usual speed; half must be found, as of a bond with a dead member                 \
         */

enum {
    LOST_LIMIT = 2, /* packets in one trial; a sound network loses none at that rate */
    LATE_FACTOR = 3,
    LATE_MARGIN_US = 200
};

static int value_compare(const void *first, const void *second)
{
    double a = *(const double *)first, b = *(const double *)second;

    return (a > b) - (a < b);
}

double median_of(double *values, int count)
{
    qsort(values, count, sizeof(*values), value_compare);
    return count ? values[count / 2] : 0;
}

static struct figures best_of(const struct evidence *evidence, const struct port_evidence *port,
                              int rounds)
{
    struct figures best = { false, UINT32_MAX, 0, UINT32_MAX, UNMEASURED, UNMEASURED };

    for (const struct trial *trial = port->trials; trial < port->trials + rounds; trial++) {
        const struct figures *figures = &trial->figures;

        if (trial->partner == NO_PARTNER || !figures->reached)
            continue;
        best.reached = true;
        best.round_trip_us = MIN(best.round_trip_us, figures->round_trip_us);
        if (figures->lost < best.lost) {
            best.lost = figures->lost;
            best.packets = figures->packets;
        }
        if (port->small_mtu || !evidence->ports[trial->partner].small_mtu) {
            best.send_mbps = MAX(best.send_mbps, figures->send_mbps);
            best.receive_mbps = MAX(best.receive_mbps, figures->receive_mbps);
        }
    }
    return best;
}

/* The symptoms that need no comparison with other ports. */
static enum symptom plain_symptom(const struct figures *figures)
{
    if (!figures->reached)
        return SYMPTOM_DEAD;
    if (figures->send_mbps == 0 || figures->receive_mbps == 0)
        return SYMPTOM_LARGE;
    return figures->lost >= LOST_LIMIT ? SYMPTOM_LOSS : SYMPTOM_NONE;
}

static enum symptom port_symptom(const struct evidence *evidence, const struct figures *best)
{
    double mbps = MIN(best->send_mbps, best->receive_mbps);

    if (plain_symptom(best))
        return plain_symptom(best);
    if (mbps > 0 && mbps < SLOW_SHARE * evidence->usual_mbps)
        return SYMPTOM_SLOW;
    return evidence->usual_mbps > 0 &&
                   best->round_trip_us >
                       LATE_FACTOR * evidence->usual_round_trip_us + LATE_MARGIN_US
               ? SYMPTOM_LATE
               : SYMPTOM_NONE;
}

/* The later rounds have few pairs, which may be faster for that alone, so they do not count. */
static void usual_find(struct evidence *evidence, double *scratch)
{
    int rounds = MIN(evidence->rounds, SURVEY_ROUNDS), count = 0;

    for (int port = 0; port < evidence->port_count; port++) {
        struct figures best = best_of(evidence, &evidence->ports[port], rounds);

        if (!plain_symptom(&best) && best.send_mbps > 0) {
            scratch[count++] = best.send_mbps;
            scratch[count++] = best.receive_mbps;
        }
    }
    evidence->usual_mbps = median_of(scratch, count);
    count = 0;
    for (int port = 0; port < evidence->port_count; port++) {
        struct figures best = best_of(evidence, &evidence->ports[port], rounds);

        /* Negated, so that of two middle values the better is taken here too. */
        if (best.reached)
            scratch[count++] = -(double)best.round_trip_us;
    }
    evidence->usual_round_trip_us = 0 - median_of(scratch, count);
}

void evidence_judge(struct evidence *evidence, double *scratch)
{
    struct port_evidence *end = evidence->ports + evidence->port_count;

    usual_find(evidence, scratch);
    for (struct port_evidence *port = evidence->ports; port < end; port++) {
        port->best = best_of(evidence, port, evidence->rounds);
        port->symptom = port_symptom(evidence, &port->best);
    }
    for (struct port_evidence *port = evidence->ports; port < end; port++) {
        port->witnessed = 0;
        for (int round = 0; port->symptom && round < evidence->rounds; round++)
            port->witnessed += port->trials[round].partner != NO_PARTNER &&
                               port_is_witness(&evidence->ports[port->trials[round].partner]);
        port->blamed = port->witnessed > 0;
    }
}

enum symptom path_symptom(const struct evidence *evidence, int port, int partner, int *times)
{
    enum symptom mildest = SYMPTOM_NONE;

    *times = 0;
    if (partner == NO_PARTNER || evidence->ports[port].symptom || evidence->ports[partner].symptom)
        return SYMPTOM_NONE;
    for (int round = 0; round < evidence->rounds; round++) {
        const struct trial *trial = &evidence->ports[port].trials[round];

        if (trial->partner != partner)
            continue;
        if (!plain_symptom(&trial->figures))
            return SYMPTOM_NONE;
        mildest = MAX(mildest, plain_symptom(&trial->figures));
        ++*times;
    }
    return mildest;
}
