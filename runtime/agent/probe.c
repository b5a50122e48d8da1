#include "agent/probe.h"

#include <unistd.h>

#include "agent/race.h"
#include "step/bits.h"

enum {
    /* How long a rail may stay silent once another has answered. */
    PATIENCE_MS = 300,
    /* Beside both neighbours, a node far away, so that their dead ports are not blamed on this. */
    TARGET_FAR = RING_SIDES,
    TARGETS
};

static struct probe {
    struct race *race;
    int node;
    bool answered;
} probes[MAX_RAILS][TARGETS];

static int pending;
static bool any_answered;
static void (*report)(void);

static void patience_over(struct timer *timer);

static struct timer patience = { .due = patience_over };

/* The rails on which that target answered. A node that is several targets is dialled once. */
static uint64_t rails_answered(int target)
{
    uint64_t set = 0;

    for (int rail = 0; rail < agent.survey.ip.count; rail++)
        for (int i = 0; i < TARGETS; i++)
            if (probes[rail][i].answered && probes[rail][i].node == probes[rail][target].node)
                set |= bit(rail);
    return set;
}

static void probes_check(void)
{
    uint64_t working = 0;

    if (pending)
        return;
    timer_clear(&patience);
    for (int target = 0; target < TARGETS; target++)
        working |= rails_answered(target);
    for (int side = 0; side < RING_SIDES; side++)
        if (working & ~rails_answered(side))
            news_announce(NEWS_PROBED, side, agent.node, working & ~rails_answered(side), 0, "");
    if (agent.survey.ip.present[agent.node] & ~working)
        news_announce(NEWS_PROBED, RING_SIDES, agent.node,
                      agent.survey.ip.present[agent.node] & ~working, 0, "");
    report();
}

void probes_hear(const struct news *news)
{
    struct rails *rails = &agent.survey.ip;

    if (news->rank < (uint32_t)agent.survey.roster.node_count && news->epoch <= RING_SIDES)
        (news->epoch < RING_SIDES ? rails->unreached[news->epoch] : rails->silent)[news->rank] =
            news->comm;
}

/* A peer that has connected is only slow, and is waited for. */
static void patience_over(struct timer *timer)
{
    for (int rail = 0; rail < agent.survey.ip.count; rail++) {
        for (struct probe *probe = probes[rail]; probe < probes[rail] + TARGETS; probe++) {
            if (probe->race && !race_is_connected(probe->race)) {
                race_cancel(probe->race);
                probe->race = NULL;
                pending--;
            }
        }
    }
    timer_set(timer, PATIENCE_MS);
    probes_check();
}

static void probe_done(void *context, int fd, int verdict)
{
    struct probe *probe = context;

    (void)verdict;
    probe->race = NULL;
    pending--;
    if (fd >= 0) {
        close(fd);
        if (!any_answered)
            timer_set(&patience, PATIENCE_MS);
        any_answered = probe->answered = true;
    }
    probes_check();
}

static void rail_probe(int rail)
{
    const struct rails *rails = &agent.survey.ip;
    int nodes = rails->roster->node_count;
    struct probe *own = probes[rail];

    own[RING_NEXT].node = rail_neighbour(rails, rail, agent.node, RING_NEXT);
    own[RING_PREVIOUS].node = rail_neighbour(rails, rail, agent.node, RING_PREVIOUS);
    own[TARGET_FAR].node =
        rail_neighbour(rails, rail, (agent.node + nodes / 2 - 1) % nodes, RING_NEXT);
    for (int i = 0; i < TARGETS; i++) {
        bool needless = own[i].node == agent.node;

        for (int j = 0; j < i; j++)
            needless |= own[j].node == own[i].node;
        if (needless)
            continue;
        pending++;
        own[i].race = race_start(PURPOSE_PROBE, &(struct way){ own[i].node, rail }, 1,
                                 (int)agent.brief.settings.timeout_ms, probe_done, &own[i]);
    }
}

void probes_start(void (*done)(void))
{
    /* With no choice to make, the tree's own connections are proof enough. */
    if (agent.survey.ip.count == 1) {
        done();
        return;
    }
    report = done;
    for (uint64_t set = agent.survey.ip.present[agent.node]; set; set &= set - 1)
        rail_probe(bits_first(set));
}

enum verdict probe_judge(const struct greeting *greeting)
{
    return greeting->to_node == (uint32_t)agent.node ? VERDICT_ACCEPTED : VERDICT_ENDED;
}

void probe_adopt(const struct greeting *greeting, int fd)
{
    (void)greeting;
    close(fd);
}
