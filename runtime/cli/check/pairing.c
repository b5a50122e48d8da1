/* Chooses the disjoint pairs of each round. The survey pairs each port with its two neighbours,
 * which most likely share its switch, and with a port half the rail away. The later rounds pair
 * each port that has had no good result with a sound one, and repeat the pairs that failed though
 * both their ports are sound. */
#include "cli/check/evidence.h"

static bool is_free(const struct evidence *evidence, int port)
{
    return evidence->ports[port].trials[evidence->rounds].partner == NO_PARTNER;
}

static int pair_make(struct evidence *evidence, int a, int b)
{
    if (a == b || !is_free(evidence, a) || !is_free(evidence, b))
        return 0;
    evidence->ports[a].trials[evidence->rounds].partner = b;
    evidence->ports[b].trials[evidence->rounds].partner = a;
    return 1;
}

/* With an odd number, each round leaves out another port. */
static int survey_pair(struct evidence *evidence)
{
    int count = evidence->port_count, half = (count + 1) / 2, pairs = 0;

    for (int i = 0; i < count / 2; i++) {
        int first = 2 * i + evidence->rounds;

        pairs += evidence->rounds < 2 ? pair_make(evidence, first, (first + 1) % count)
                                      : pair_make(evidence, i, i + half);
    }
    return pairs;
}

static bool have_met(const struct evidence *evidence, int port, int other)
{
    for (int round = 0; round < evidence->rounds; round++)
        if (evidence->ports[port].trials[round].partner == other)
            return true;
    return false;
}

/* A busy CPU can make a port seem slow or late once, but hardly dead or lossy. */
static bool may_be_chance(const struct port_evidence *port)
{
    return port->symptom >= SYMPTOM_SLOW;
}

/* The nearest free port that is a witness, or else that has a symptom; one that is new to this
 * port, unless a repeat may tell more. Returns the port itself if there is none. */
static int partner_find(const struct evidence *evidence, int port, bool witness)
{
    int count = evidence->port_count, known = port;

    for (int step = 1; step < count; step++) {
        int other = (port + (step % 2 ? (step + 1) / 2 : count - step / 2)) % count;
        const struct port_evidence *candidate = &evidence->ports[other];

        if (!is_free(evidence, other) ||
            !(witness ? port_is_witness(candidate) : candidate->symptom && !candidate->blamed))
            continue;
        if (!have_met(evidence, port, other))
            return other;
        known = known == port ? other : known;
    }
    return may_be_chance(&evidence->ports[port]) ? known : port;
}

static int suspects_pair(struct evidence *evidence, bool blamed, bool with_witness)
{
    int pairs = 0;

    for (int port = 0; port < evidence->port_count; port++) {
        const struct port_evidence *suspect = &evidence->ports[port];

        if (suspect->symptom && suspect->blamed == blamed && is_free(evidence, port) &&
            (suspect->witnessed < 2 || may_be_chance(suspect)))
            pairs += pair_make(evidence, port, partner_find(evidence, port, with_witness));
    }
    return pairs;
}

static int paths_pair(struct evidence *evidence)
{
    int pairs = 0, times;

    for (int port = 0; port < evidence->port_count; port++) {
        for (int round = 0; round < evidence->rounds; round++) {
            int partner = evidence->ports[port].trials[round].partner;

            if (path_symptom(evidence, port, partner, &times) && times == 1)
                pairs += pair_make(evidence, port, partner);
        }
    }
    return pairs;
}

int pairs_choose(struct evidence *evidence)
{
    for (int port = 0; port < evidence->port_count; port++)
        evidence->ports[port].trials[evidence->rounds] = (struct trial){ .partner = NO_PARTNER };
    if (evidence->rounds < SURVEY_ROUNDS)
        return survey_pair(evidence);
    /* Witnesses go first to the ports that have met none. Those that are left over try each
     * other, since two of them may be sound. */
    int pairs = suspects_pair(evidence, false, true);

    pairs += paths_pair(evidence);
    pairs += suspects_pair(evidence, true, true);
    return pairs + suspects_pair(evidence, false, false);
}
