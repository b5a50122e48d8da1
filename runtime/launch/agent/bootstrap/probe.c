/* The probe protocol. A probe is a handshake, whose packets are small, and then a trial that
 * finds a wrong MTU: the dialer sends one packet of full size, and the acceptor answers with
 * another. An end gives up if its packet stays unacknowledged, since a kernel acknowledges
 * however busy its agent is.
 *
 * Where the site confines gcoll's ports, a firewall may close all the others, on which Gloo and
 * NCCL listen. The acceptor then listens on such a port too, its packet begins with the port's
 * number, and the dialer connects there. */
#include "launch/agent/bootstrap/probe.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "launch/agent/overlay/connector.h"
#include "launch/agent/overlay/route.h"
#include "util/bits.h"

enum {
    /* How long a rail may stay silent once another has answered. */
    PATIENCE_MS = 300,
    /* Besides both neighbours, a distant node, so that the neighbours' dead ports are not blamed
     * on this node. */
    TARGET_FAR = RING_SIDES,
    TARGETS,
    TRIAL_TICK_MS = 100,
    /* Time for TCP to send a packet three times. */
    LOSS_TICKS = 8,
    ROUTE_SAMPLES = 64,
};

/* Each result includes those before it. */
enum result {
    RESULT_NONE,
    RESULT_SMALL_PACKETS,
    RESULT_FULL_PACKETS,
    RESULT_ANY_PORT
};

/* Which field of struct rails an EVENT_PROBED sets. */
enum finding {
    FINDING_UNREACHED,
    FINDING_LOSSY_TO = FINDING_UNREACHED + RING_SIDES,
    FINDING_SILENT = FINDING_LOSSY_TO + RING_SIDES,
    FINDING_LOSSY,
    FINDING_UNPROVED
};

static struct probe {
    struct connector *connector;
    int node, rail;
    enum result result;
} probes[MAX_RAILS][TARGETS];

/* Either end of a trial: the exchange of full-size packets. */
struct trial {
    struct watch watch;
    struct timer tick;
    struct probe *probe; /* NULL on the accepting end */
    int unacknowledged_ticks;
    bool answered;
    struct watch other; /* listens on a port outside gcoll's range, or connects there */
    uint16_t other_port;
};

static int pending;
static void (*report)(void);

static void patience_over(struct timer *timer);

static struct timer patience = { .due = patience_over };

/* The rails that reached at least `result` with that target. A node that is several targets is
 * dialled once. */
static uint64_t rails_passed(int target, enum result result)
{
    uint64_t set = 0;

    for (int rail = 0; rail < agent.step_plan.ip.count; rail++)
        for (int i = 0; i < TARGETS; i++)
            if (probes[rail][i].result >= result &&
                probes[rail][i].node == probes[rail][target].node)
                set |= bit(rail);
    return set;
}

/* Looks up the routes to rank 0's node and to a sample of the rest, which differs by node. */
static bool routes_are_default(int rail)
{
    const struct rails *rails = &agent.step_plan.ip;
    int nodes = rails->node_map->node_count, stride = nodes / ROUTE_SAMPLES + 1;

    for (int node = 0; node < nodes; node += node ? stride : agent.node % stride + 1)
        if (node != agent.node && bits_have(rails->present[node], rail) &&
            !route_is_default(node, rail))
            return false;
    return true;
}

static uint64_t rails_unproved(bool has_choice)
{
    const struct rails *rails = &agent.step_plan.ip;
    uint64_t unproved = 0;

    for (uint64_t set = rails->present[agent.node]; set; set &= set - 1) {
        int rail = bits_first(set);
        bool proved = !rails->rails[rail].link_local && routes_are_default(rail);

        for (int i = 0; i < TARGETS; i++) {
            bool counts = has_choice ? probes[rail][i].node != agent.node
                                     : probes[rail][i].result != RESULT_NONE;

            proved &= !counts || bits_have(rails_passed(i, RESULT_ANY_PORT), rail);
        }
        unproved |= proved ? 0 : bit(rail);
    }
    return unproved;
}

static void finding_announce(int finding, int node, uint64_t rails)
{
    if (rails)
        event_announce(EVENT_PROBED, finding, node, rails, 0, "");
}

static void probes_check(void)
{
    /* With no choice to make, the tree's own connections are proof enough that the rail works. */
    bool has_choice = agent.step_plan.ip.count > 1;
    uint64_t working = 0, whole = 0;

    if (pending)
        return;
    timer_clear(&patience);
    for (int target = 0; target < TARGETS; target++) {
        working |= rails_passed(target, RESULT_SMALL_PACKETS);
        whole |= rails_passed(target, RESULT_FULL_PACKETS);
    }
    for (int side = 0; side < RING_SIDES; side++) {
        uint64_t reached = rails_passed(side, RESULT_SMALL_PACKETS);

        if (has_choice)
            finding_announce(FINDING_UNREACHED + side, agent.node, working & ~reached);
        finding_announce(FINDING_LOSSY_TO + side, agent.node,
                         reached & ~rails_passed(side, RESULT_FULL_PACKETS));
    }
    if (has_choice)
        finding_announce(FINDING_SILENT, agent.node,
                         agent.step_plan.ip.present[agent.node] & ~working);
    finding_announce(FINDING_LOSSY, agent.node, working & ~whole);
    /* On a healthy network every node may find the same. Equal events travel only once. */
    if (agent.agent_args.settings.exports)
        finding_announce(FINDING_UNPROVED, 0, rails_unproved(has_choice));
    report();
}

void probes_hear(const struct event *event)
{
    struct rails *rails = &agent.step_plan.ip;

    if (event->rank >= (uint32_t)agent.step_plan.node_map.node_count)
        return;
    if (event->epoch < FINDING_LOSSY_TO)
        rails->unreached[event->epoch - FINDING_UNREACHED][event->rank] = event->comm;
    else if (event->epoch < FINDING_SILENT)
        rails->lossy_to[event->epoch - FINDING_LOSSY_TO][event->rank] = event->comm;
    else if (event->epoch == FINDING_SILENT)
        rails->silent[event->rank] = event->comm;
    else if (event->epoch == FINDING_LOSSY)
        rails->lossy[event->rank] = event->comm;
    else
        rails->unproved |= event->comm;
}

/* Sends exactly one full TCP segment, which no offload can merge or split. A fresh socket has
 * room for that. */
static void packet_send(int fd, uint16_t port)
{
    static char packet[UINT16_MAX];
    int bytes = 0;

    getsockopt(fd, IPPROTO_TCP, TCP_MAXSEG, &bytes, &(socklen_t){ sizeof(bytes) });
    memcpy(packet, &port, sizeof(port));
    send(fd, packet, bytes > 1 && bytes < UINT16_MAX ? bytes : UINT16_MAX, MSG_NOSIGNAL);
}

static void trial_end(struct trial *trial)
{
    bool dialled = trial->probe != NULL;

    timer_clear(&trial->tick);
    watch_close(&trial->other);
    /* A reset, so that the kernel does not go on sending a lost packet. */
    setsockopt(trial->watch.fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
               sizeof(struct linger));
    watch_close(&trial->watch);
    free(trial);
    if (dialled) {
        pending--;
        probes_check();
    }
}

static void trial_tick(struct timer *timer)
{
    struct trial *trial = container_of(timer, struct trial, tick);
    int unacknowledged = 0;

    ioctl(trial->watch.fd, SIOCOUTQ, &unacknowledged);
    trial->unacknowledged_ticks = unacknowledged ? trial->unacknowledged_ticks + 1 : 0;
    /* The other port has one tick to answer, on a path that has just been seen to work. */
    if (trial->unacknowledged_ticks == LOSS_TICKS || (trial->probe && trial->answered)) {
        trial_end(trial);
        return;
    }
    /* An acceptor that has given up answers this byte with a reset, in case its first reset was
     * lost. */
    if (trial->probe && !unacknowledged)
        send(trial->watch.fd, "", 1, MSG_NOSIGNAL);
    timer_set(timer, TRIAL_TICK_MS);
}

static void other_port_ready(struct watch *watch, uint32_t events)
{
    struct trial *trial = container_of(watch, struct trial, other);

    if (events == EPOLLOUT)
        trial->probe->result = RESULT_ANY_PORT;
    trial_end(trial);
}

static void answer_take(struct trial *trial, uint16_t other_port)
{
    struct probe *probe = trial->probe;

    probe->result = other_port ? RESULT_FULL_PACKETS : RESULT_ANY_PORT;
    if (!other_port ||
        (trial->other.fd = route_connect_port(probe->node, probe->rail, other_port)) < 0) {
        trial_end(trial);
        return;
    }
    watch_for(&trial->other, EPOLLOUT);
    timer_set(&trial->tick, TRIAL_TICK_MS);
}

static void trial_ready(struct watch *watch, uint32_t events)
{
    struct trial *trial = container_of(watch, struct trial, watch);
    uint16_t packet[8192];

    (void)events;
    packet[0] = 0;
    ssize_t bytes = recv(watch->fd, packet, sizeof(packet), 0);

    if (bytes == 0 || (bytes < 0 && errno != EAGAIN)) {
        trial_end(trial);
    } else if (bytes > 0 && !trial->answered) {
        trial->answered = true;
        if (trial->probe)
            answer_take(trial, packet[0]);
        else
            packet_send(watch->fd, trial->other_port);
    }
}

static struct trial *trial_start(int fd, struct probe *probe)
{
    struct trial *trial = allocate(sizeof(*trial));

    trial->watch = (struct watch){ .fd = fd, .ready = trial_ready };
    trial->other = (struct watch){ .fd = -1, .ready = other_port_ready };
    trial->tick.due = trial_tick;
    trial->probe = probe;
    watch_for(&trial->watch, EPOLLIN);
    timer_set(&trial->tick, TRIAL_TICK_MS);
    return trial;
}

/* A peer that has connected is only slow, and is waited for. */
static void patience_over(struct timer *timer)
{
    for (int rail = 0; rail < agent.step_plan.ip.count; rail++) {
        for (struct probe *probe = probes[rail]; probe < probes[rail] + TARGETS; probe++) {
            if (probe->connector && !connector_is_connected(probe->connector)) {
                connector_cancel(probe->connector);
                probe->connector = NULL;
                pending--;
            }
        }
    }
    timer_set(timer, PATIENCE_MS);
    probes_check();
}

static void probe_dialled(void *context, int fd, int reply)
{
    struct probe *probe = context;

    (void)reply;
    probe->connector = NULL;
    if (fd < 0) {
        pending--;
        probes_check();
        return;
    }
    probe->result = RESULT_SMALL_PACKETS;
    trial_start(fd, probe);
    packet_send(fd, 0);
    if (!patience.at_ms)
        timer_set(&patience, PATIENCE_MS);
}

static void rail_probe(int rail)
{
    const struct rails *rails = &agent.step_plan.ip;
    int nodes = rails->node_map->node_count;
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
        own[i].rail = rail;
        own[i].connector =
            connector_start(PURPOSE_PROBE, &(struct way){ own[i].node, rail }, 1,
                            (int)agent.agent_args.settings.timeout_ms, probe_dialled, &own[i]);
    }
}

void probes_start(void (*done)(void))
{
    report = done;
    for (uint64_t set = agent.step_plan.ip.present[agent.node]; set; set &= set - 1)
        rail_probe(bits_first(set));
    /* The only rail is used whatever it answers. */
    if (agent.step_plan.ip.count == 1)
        timer_set(&patience, PATIENCE_MS);
}

enum reply probe_check(const struct greeting *greeting)
{
    return greeting->to_node == (uint32_t)agent.node ? REPLY_ACCEPTED : REPLY_ENDED;
}

void probe_adopt(const struct greeting *greeting, int fd)
{
    struct trial *trial = trial_start(fd, NULL);

    route_adopt(fd, greeting->rail);
    if ((agent.agent_args.ports.high || agent.agent_args.srun_ports.high) &&
        agent.agent_args.settings.exports)
        trial->other.fd = route_listen_beside(fd, &trial->other_port);
}
