/* One node's side of a pair's measurement, over TCP connections of its own on one rail. The caller
 * holds a barrier between the functions below, so none of them waits for the partner's process.
 * All figures come from the kernel's counters, and are therefore right on a busy node too. */
#pragma once

#include "launch/agent/step.h"

enum {
    MAX_STREAMS = 8
};

/* What a node tells the others, so that they can dial it. */
struct station {
    uint64_t token; /* random; tells a partner's connections from a stranger's */
    uint32_t tcp_port, cpus;
    uint32_t mtus[MAX_RAILS];
};

/* What one end has counted. */
struct counts {
    uint32_t reached, round_trip_us;
    uint32_t sent, resent, received; /* small packets */
    float send_mbps;
};

struct pair {
    const struct step *step;
    int rail, partner; /* a node, or -1 for none */
    uint32_t serial;   /* of the round, among all rails' */
    int streams;
    /* One for the small packets, and `streams` for each direction. All -1 if one is missing. */
    int sockets[1 + 2 * MAX_STREAMS];
};

/* The lower node of a pair dials, and the other accepts after the barrier. Every node calls
 * both, also one without a partner. */
void pair_dial(struct pair *pair, const struct station *stations);
void pair_accept(struct pair *pair, const struct station *own, int listener);

/* Sends small packets at a rate that congests nothing. They are counted after the barrier. */
void pair_trickle(const struct pair *pair);
struct counts pair_count(const struct pair *pair);

/* Sends at full speed from the lower node, and then from the higher one. It holds the barriers
 * itself. Returns this end's Mbit/s, which are 0 if no packet of full size has arrived. */
float pair_flood(struct pair *pair, int milliseconds, void (*barrier)(void *), void *context);

void pair_close(struct pair *pair);
