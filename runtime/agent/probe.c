#include "agent/probe.h"

#include <unistd.h>

#include "agent/race.h"
#include "step/bits.h"

enum {
    /* How long a rail may stay silent once another has answered. */
    PATIENCE_MS = 300,
    MAX_TARGETS = 3,
};

static struct race *races[MAX_RAILS];
static uint64_t pending, working;
static void (*report)(uint64_t silent);

static void patience_over(struct timer *timer);

static struct timer patience = { .due = patience_over };

static void probes_check(void)
{
    if (pending)
        return;
    timer_clear(&patience);
    report(agent.survey.ip.present[agent.node] & ~working);
}

/* A peer that has connected is only slow, and is waited for. */
static void patience_over(struct timer *timer)
{
    for (uint64_t set = pending; set; set &= set - 1) {
        int rail = bits_first(set);

        if (!race_is_connected(races[rail])) {
            race_cancel(races[rail]);
            pending &= ~bit(rail);
        }
    }
    timer_set(timer, PATIENCE_MS);
    probes_check();
}

static void probe_done(void *context, int fd, int verdict)
{
    int rail = (int)((struct race **)context - races);

    (void)verdict;
    pending &= ~bit(rail);
    if (fd >= 0) {
        close(fd);
        if (!working)
            timer_set(&patience, PATIENCE_MS);
        working |= bit(rail);
    }
    probes_check();
}

/* Both neighbours and a node far away, so that one dead port is not blamed on this node. */
static int targets_find(int rail, struct way ways[MAX_TARGETS])
{
    const struct rails *rails = &agent.survey.ip;
    int nodes = rails->roster->node_count, count = 0;
    const struct {
        int start, step;
    } searches[MAX_TARGETS] = { { 1, 1 }, { nodes - 1, nodes - 1 }, { nodes / 2, 1 } };

    for (int i = 0; i < MAX_TARGETS; i++) {
        int node = (agent.node + searches[i].start) % nodes;
        bool listed = false;

        while (node == agent.node || !bits_have(rails->present[node], rail))
            node = (node + searches[i].step) % nodes;
        for (int j = 0; j < count; j++)
            listed |= ways[j].node == node;
        if (!listed)
            ways[count++] = (struct way){ node, rail };
    }
    return count;
}

void probes_start(void (*done)(uint64_t silent))
{
    struct way ways[MAX_TARGETS];

    /* With no choice to make, the tree's own connections are proof enough. */
    if (agent.survey.ip.count == 1) {
        done(0);
        return;
    }
    report = done;
    pending = agent.survey.ip.present[agent.node];
    for (uint64_t set = pending; set; set &= set - 1) {
        int rail = bits_first(set);

        races[rail] = race_start(PURPOSE_PROBE, ways, targets_find(rail, ways),
                                 (int)agent.brief.settings.timeout_ms, probe_done, &races[rail]);
    }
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
