/* What `gcoll check` knows of one rail, and the pure functions that decide from it: who measures
 * with whom next (pairing.c), and who is to blame (blame.c). A port is known by its place among the
 * rail's ports, which are in the order of their nodes.
 *
 * A pair's result is only as good as its worse end. So a port's figure is its best with any
 * partner, and one good result clears it. A port that has none is blamed only if one of its
 * partners was sound. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    SURVEY_ROUNDS = 3, /* for all ports; the rounds after these are for what is in doubt */
    ROUNDS = 5,
    NO_PARTNER = -1,
    UNMEASURED = -1
};

/* The gravest first. */
enum symptom {
    SYMPTOM_NONE,
    SYMPTOM_DEAD,
    SYMPTOM_LARGE, /* it carries small packets, but none of full size */
    SYMPTOM_LOSS,
    SYMPTOM_SLOW,
    SYMPTOM_LATE,
    SYMPTOMS
};

/* The others hold only if `reached`. */
struct figures {
    bool reached;
    uint32_t round_trip_us;
    uint32_t packets, lost; /* small ones at a low rate, in both directions */
    double send_mbps, receive_mbps;
};

struct trial {
    int partner;
    struct figures figures;
};

struct port_evidence {
    bool small_mtu; /* below the rail's usual one, so that its partners send no full packets */
    struct trial trials[ROUNDS];

    /* From evidence_judge(). */
    struct figures best; /* its speeds may be UNMEASURED */
    enum symptom symptom;
    int witnessed; /* how often it has shown its symptom with a sound partner */
    bool blamed;   /* at least once */
};

struct evidence {
    int port_count, rounds; /* `rounds` are done */
    struct port_evidence *ports;

    /* From evidence_judge(): the medians of the ports' figures in the survey. */
    double usual_mbps, usual_round_trip_us;
};

/* Sets each port's partner in the next round, and returns the number of pairs. */
int pairs_choose(struct evidence *evidence);

/* Call after each round. `scratch` has room for two numbers for each port. */
void evidence_judge(struct evidence *evidence, double *scratch);

/* What went wrong between two ports that are both sound, each time that they met; `times` says how
 * often that was. Speed does not count, because links between switches are shared by design. */
enum symptom path_symptom(const struct evidence *evidence, int port, int partner, int *times);

/* The upper median, or 0 of none. Sorts the values. */
double median_of(double *values, int count);

/* Whether a bad result with this port is the fault of the other end. */
static inline bool port_is_witness(const struct port_evidence *port)
{
    return port->symptom == SYMPTOM_NONE && !port->small_mtu;
}
