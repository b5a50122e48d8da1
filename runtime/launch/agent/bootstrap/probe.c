/* Probes each rail at the launch, and turns the results into events. */
#include "launch/agent/bootstrap/probe.h"

#include "launch/agent/overlay/route.h"
#include "util/bits.h"

enum {
    /* How long a rail may stay silent once another has answered. */
    PATIENCE_MS = 300,
    /* How long straight rails may stay silent before the crossed ones are tried. */
    CROSSING_MS = 50,
    ROUTE_SAMPLES = 64,
};

/* The rails that reached at least `result` with that target. A node that is several targets is
 * dialled once. */
static uint64_t rails_passed(const struct probes *probes, int target, enum probe_result result)
{
    uint64_t set = 0;

    for (int rail = 0; rail < probes->step->plan.ip.count; rail++)
        for (int i = 0; i < TARGETS; i++)
            if (probes->each[rail][i].result >= result &&
                probes->each[rail][i].node == probes->each[rail][target].node)
                set |= bit(rail);
    return set;
}

/* Looks up the routes to rank 0's node and to a sample of the rest, which differs by node. */
static bool routes_are_default(const struct step *step, int rail)
{
    int nodes = step->plan.node_map.node_count, stride = nodes / ROUTE_SAMPLES + 1;

    for (int node = 0; node < nodes; node += node ? stride : step->node % stride + 1)
        if (node != step->node && bits_have(step->plan.ip.present[node], rail) &&
            !route_is_default(step, node, rail))
            return false;
    return true;
}

static uint64_t rails_unproved(const struct probes *probes, bool has_choice)
{
    const struct step *step = probes->step;
    uint64_t unproved = 0;

    for (uint64_t set = step->plan.ip.present[step->node]; set; set &= set - 1) {
        int rail = bits_first(set);
        bool proved = !step->plan.ip.rails[rail].link_local && routes_are_default(step, rail);

        for (int i = 0; i < TARGETS; i++) {
            const struct probe *probe = &probes->each[rail][i];
            bool counts = has_choice ? probe->node != step->node : probe->result != RESULT_NONE;

            proved &= !counts || bits_have(rails_passed(probes, i, RESULT_ANY_PORT), rail);
        }
        unproved |= proved ? 0 : bit(rail);
    }
    return unproved;
}

/* Those of the silent rails that may yet carry RDMA. The agents' sockets are in no VRF, and a peer
 * that answers ARP has a working cable. */
static uint64_t rails_filtered(const struct probes *probes, uint64_t silent)
{
    const struct step *step = probes->step;
    uint64_t filtered = 0;

    for (; silent; silent &= silent - 1) {
        int rail = bits_first(silent);

        if (rail_port(&step->plan.ip, step->node, rail)->flags & PORT_IN_VRF ||
            route_is_resolved(step, probes->each[rail][RING_NEXT].node, rail) ||
            route_is_resolved(step, probes->each[rail][RING_PREVIOUS].node, rail))
            filtered |= bit(rail);
    }
    return filtered;
}

static void results_publish(struct probes *probes)
{
    const struct step *step = probes->step;
    /* With no choice to make, the tree's own connections are proof enough that the rail works. */
    bool has_choice = step->plan.ip.count > 1;
    struct rails_probed found = { .node = step->node };
    uint64_t working = 0, whole = 0, troubled = 0;

    for (int target = 0; target < TARGETS; target++) {
        working |= rails_passed(probes, target, RESULT_SMALL_PACKETS);
        whole |= rails_passed(probes, target, RESULT_FULL_PACKETS);
    }
    for (int side = 0; side < RING_SIDES; side++) {
        uint64_t reached = rails_passed(probes, side, RESULT_SMALL_PACKETS);

        found.unreached[side] = has_choice ? working & ~reached : 0;
        found.lossy_to[side] = reached & ~rails_passed(probes, side, RESULT_FULL_PACKETS);
        troubled |= found.unreached[side] | found.lossy_to[side];
    }
    found.silent = has_choice ? step->plan.ip.present[step->node] & ~working : 0;
    found.filtered = rails_filtered(probes, found.silent);
    found.lossy = working & ~whole;
    if (troubled | found.silent | found.lossy)
        tree_publish(probes->tree, &(struct event){ EVENT_RAILS_PROBED, .probed = found });
    uint64_t unproved = step->args.settings.exports ? rails_unproved(probes, has_choice) : 0;

    /* On a healthy network every node may find the same. Equal events travel only once. */
    if (unproved)
        tree_publish(probes->tree,
                     &(struct event){ EVENT_RAILS_UNPROVED, .unproved = { unproved } });
}

static void crossed_probe(struct timer *timer);

static void probe_end(struct probe *probe)
{
    static const char *const results[] = { "no answer", "only small packets pass",
                                           "only gcoll's ports are open", "all is well" };
    struct probes *probes = probe->probes;

    log_write(&probes->step->log, probe->result == RESULT_ANY_PORT ? LEVEL_DEBUG : LEVEL_INFO,
              "probe of %s over %s: %s", step_nodeinfo(probes->step, probe->node)->name,
              step_interface(probes->step, probe->rail), results[probe->result]);
    if (--probes->pending == 0 && probes->crossing.at_ms)
        crossed_probe(&probes->crossing);
    if (probes->pending > 0)
        return;
    timer_clear(&probes->patience);
    results_publish(probes);
    tree_ready(probes->tree);
}

void probes_record(struct rails *rails, const struct event *event)
{
    const struct rails_probed *found = &event->probed;

    if (event->kind == EVENT_RAILS_UNPROVED)
        rails->unproved |= event->unproved.rails;
    if (event->kind != EVENT_RAILS_PROBED)
        return;
    rails->silent[found->node] = found->silent;
    rails->filtered[found->node] = found->filtered;
    rails->lossy[found->node] = found->lossy;
    for (int side = 0; side < RING_SIDES; side++) {
        rails->unreached[side][found->node] = found->unreached[side];
        rails->lossy_to[side][found->node] = found->lossy_to[side];
    }
}

/* A peer that has connected is only slow, and is waited for. */
static void patience_over(struct timer *timer)
{
    struct probes *probes = container_of(timer, struct probes, patience);

    timer_set(timer, PATIENCE_MS);
    for (int rail = 0; rail < probes->step->plan.ip.count; rail++) {
        for (struct probe *probe = probes->each[rail]; probe < probes->each[rail] + TARGETS;
             probe++) {
            if (probe->dial && !dial_is_connected(probe->dial)) {
                dial_cancel(probe->dial);
                probe_end(probe);
            }
        }
    }
}

static void probe_tried(void *context, enum probe_result result)
{
    struct probe *probe = context;

    probe->result = result;
    probe_end(probe);
}

static void probe_dialled(void *context, int fd, int reply)
{
    struct probe *probe = context;
    const struct rails *rails = &probe->probes->step->plan.ip;

    if (reply != REPLY_ACCEPTED) {
        probe_end(probe);
        return;
    }
    probe->probes->answered |= bit(probe->rail);
    trial_start(probe->probes->step, fd, probe->node, probe->rail, probe_tried, probe);
    if (!probe->probes->patience.at_ms)
        timer_set(&probe->probes->patience, PATIENCE_MS);
    /* The peer was only late, so the crossed rails need not be waited for. */
    for (int rail = 0; rail < rails->count; rail++) {
        struct probe *crossed = &probe->probes->each[rail][RING_NEXT];

        if (bits_have(rails->rails[rail].instead_of, probe->rail) && crossed->dial) {
            dial_cancel(crossed->dial);
            probe_end(crossed);
        }
    }
}

static void rail_probe(struct probes *probes, int rail, bool dials)
{
    const struct step *step = probes->step;
    const struct rails *rails = &step->plan.ip;
    int nodes = step->plan.node_map.node_count;
    const int targets[TARGETS] = {
        [RING_NEXT] = rail_neighbour(rails, rail, step->node, RING_NEXT),
        [RING_PREVIOUS] = rail_neighbour(rails, rail, step->node, RING_PREVIOUS),
        [TARGET_FAR] = rail_neighbour(rails, rail, (step->node + nodes / 2 - 1) % nodes, RING_NEXT),
    };

    for (int i = 0; i < TARGETS; i++) {
        struct probe *probe = &probes->each[rail][i];
        bool needless = !dials || targets[i] == step->node;

        *probe = (struct probe){ probes, .node = targets[i], .rail = rail };
        for (int j = 0; j < i; j++)
            needless |= targets[j] == targets[i];
        if (needless)
            continue;
        probes->pending++;
        dial_start(probes->tree->handshake, &probe->dial,
                   (struct hello){ PURPOSE_PROBE, rail, .to_node = targets[i] },
                   step->args.settings.timeout_ms, probe_dialled, probe);
    }
}

static void crossed_probe(struct timer *timer)
{
    struct probes *probes = container_of(timer, struct probes, crossing);
    const struct rails *rails = &probes->step->plan.ip;

    timer_clear(timer);
    for (uint64_t set = rails->present[probes->step->node]; set; set &= set - 1) {
        const struct rail *rail = &rails->rails[bits_first(set)];

        if (!rail->crossed || rail->instead_of & probes->answered)
            continue;
        rail_probe(probes, bits_first(set), true);
        if (probes->patience.at_ms)
            timer_set(&probes->patience, PATIENCE_MS);
    }
}

void probes_start(struct probes *probes, struct tree *tree)
{
    const struct step *step = tree->step;

    *probes = (struct probes){ step, tree, .patience = { step->loop, .due = patience_over },
                               .crossing = { step->loop, .due = crossed_probe } };
    trials_serve(tree->handshake);
    for (uint64_t set = step->plan.ip.present[step->node]; set; set &= set - 1)
        rail_probe(probes, bits_first(set), !step->plan.ip.rails[bits_first(set)].crossed);
    timer_set(&probes->crossing, CROSSING_MS);
    /* The only rail is used whatever it answers. */
    if (step->plan.ip.count == 1)
        timer_set(&probes->patience, PATIENCE_MS);
}
