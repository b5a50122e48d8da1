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
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "launch/agent/overlay/route.h"
#include "util/bits.h"
#include "util/close_failing.h"

enum {
    /* How long a rail may stay silent once another has answered. */
    PATIENCE_MS = 300,
    TRIAL_TICK_MS = 100,
    /* Time for TCP to send a packet three times. */
    LOSS_TICKS = 8,
    ROUTE_SAMPLES = 64,
};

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
    found.lossy = working & ~whole;
    if (troubled | found.silent | found.lossy)
        tree_publish(probes->tree, &(struct event){ EVENT_RAILS_PROBED, .probed = found });
    uint64_t unproved = step->args.settings.exports ? rails_unproved(probes, has_choice) : 0;

    /* On a healthy network every node may find the same. Equal events travel only once. */
    if (unproved)
        tree_publish(probes->tree,
                     &(struct event){ EVENT_RAILS_UNPROVED, .unproved = { unproved } });
}

static void probe_end(struct probe *probe)
{
    static const char *const results[] = { "no answer", "only small packets pass",
                                           "only gcoll's ports are open", "all is well" };
    struct probes *probes = probe->probes;

    log_write(&probes->step->log, probe->result == RESULT_ANY_PORT ? LEVEL_DEBUG : LEVEL_INFO,
              "probe of %s over %s: %s", step_nodeinfo(probes->step, probe->node)->name,
              step_interface(probes->step, probe->rail), results[probe->result]);
    if (--probes->pending > 0)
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
    rails->lossy[found->node] = found->lossy;
    for (int side = 0; side < RING_SIDES; side++) {
        rails->unreached[side][found->node] = found->unreached[side];
        rails->lossy_to[side][found->node] = found->lossy_to[side];
    }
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
    struct probe *probe = trial->probe;

    timer_clear(&trial->tick);
    watch_close(&trial->other);
    /* A reset, so that the kernel does not go on sending a lost packet. */
    setsockopt(trial->watch.fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
               sizeof(struct linger));
    watch_close(&trial->watch);
    free(trial);
    if (probe)
        probe_end(probe);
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

static void other_port_ready(struct watch *watch)
{
    struct trial *trial = container_of(watch, struct trial, other);

    if (watch->revents == EPOLLOUT)
        trial->probe->result = RESULT_ANY_PORT;
    trial_end(trial);
}

static void answer_take(struct trial *trial, uint16_t other_port)
{
    struct probe *probe = trial->probe;

    probe->result = other_port ? RESULT_FULL_PACKETS : RESULT_ANY_PORT;
    if (!other_port || (trial->other.fd = route_connect(probe->probes->step, probe->node,
                                                        probe->rail, other_port, false)) < 0) {
        trial_end(trial);
        return;
    }
    watch_for(&trial->other, EPOLLOUT);
    timer_set(&trial->tick, TRIAL_TICK_MS);
}

static void trial_ready(struct watch *watch)
{
    struct trial *trial = container_of(watch, struct trial, watch);
    uint16_t packet[8192];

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

static struct trial *trial_start(struct loop *loop, int fd, struct probe *probe)
{
    struct trial *trial = allocate(sizeof(*trial));

    trial->watch = (struct watch){ loop, fd, .ready = trial_ready };
    trial->other = (struct watch){ loop, -1, .ready = other_port_ready };
    trial->tick = (struct timer){ loop, .due = trial_tick };
    trial->probe = probe;
    watch_for(&trial->watch, EPOLLIN);
    timer_set(&trial->tick, TRIAL_TICK_MS);
    return trial;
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

static void probe_dialled(void *context, int fd, int reply)
{
    struct probe *probe = context;

    if (reply != REPLY_ACCEPTED) {
        probe_end(probe);
        return;
    }
    probe->result = RESULT_SMALL_PACKETS;
    trial_start(probe->probes->step->loop, fd, probe);
    packet_send(fd, 0);
    if (!probe->probes->patience.at_ms)
        timer_set(&probe->probes->patience, PATIENCE_MS);
}

static void rail_probe(struct probes *probes, int rail)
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
        bool needless = targets[i] == step->node;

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

/* Listens on a port of the kernel's choice, at the address of a connected socket. */
static int listen_beside(int connected, uint16_t *port)
{
    union socket_address own = { 0 };
    socklen_t bytes = sizeof(own);

    if (getsockname(connected, &own.any, &bytes) < 0)
        return -1;
    int fd = socket(own.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -1;
    /* An IPv4 address comes mapped into IPv6. */
    own.ipv4.sin_port = 0;
    socket_option_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (bind(fd, &own.any, bytes) < 0 || listen(fd, 1) < 0 || getsockname(fd, &own.any, &bytes) < 0)
        return close_failing(fd);
    *port = ntohs(own.ipv4.sin_port);
    return fd;
}

static void probe_adopt(void *context, const struct hello *hello, int fd)
{
    const struct step *step = ((struct probes *)context)->step;
    struct trial *trial = trial_start(step->loop, fd, NULL);

    socket_tie(fd, route_tie(step, hello->rail));
    if (port_policy_is_set(step->args.ports) && step->args.settings.exports)
        trial->other.fd = listen_beside(fd, &trial->other_port);
}

void probes_start(struct probes *probes, struct tree *tree)
{
    const struct step *step = tree->step;

    *probes = (struct probes){ step, tree, .patience = { step->loop, .due = patience_over } };
    tree->handshake->services[PURPOSE_PROBE] = (struct service){ probes, .adopt = probe_adopt };
    for (uint64_t set = step->plan.ip.present[step->node]; set; set &= set - 1)
        rail_probe(probes, bits_first(set));
    /* The only rail is used whatever it answers. */
    if (step->plan.ip.count == 1)
        timer_set(&probes->patience, PATIENCE_MS);
}
