/* Weighs the failures of lanes for each of this node's fabric ports, and words the result. */
#include "launch/agent/ranks/fabric_ports.h"

#include <limits.h>
#include <stdio.h>

#include "launch/agent/client.h"
#include "util/bits.h"

enum {
    /* One failure may be a reset, or a peer's exit. */
    TELLING_FAILURES = 2,
    /* For the other end to find that it is to blame. */
    VERDICT_MS = 1500,
    /* For other nodes to say the same. */
    LINE_MS = 700,
};

static const struct step *step_of(const struct fabric_ports *ports)
{
    return ports->states->tree->step;
}

static int rail_of(const struct fabric_port *port)
{
    return (int)(port - port->ports->by_rail);
}

static bool rail_is_down(const struct fabric_ports *ports, int node, int rail)
{
    return bits_have(ports_down(ports->states, node, RAILS_FABRIC), rail);
}

static bool is_published_down(const struct fabric_port *port, int node)
{
    return rail_is_down(port->ports, node, rail_of(port));
}

static int others_down(const struct fabric_port *port)
{
    const struct step *step = step_of(port->ports);
    int count = 0;

    for (int node = 0; node < (int)step->plan.table->node_count; node++)
        count += node != step->node && is_published_down(port, node);
    return count;
}

static bool kernel_says_down(const struct table_port *port)
{
    char path[PATH_MAX], state[32] = "";

    if (port->device[0])
        snprintf(path, sizeof(path), "/sys/class/infiniband/%s/ports/%u/state", port->device,
                 port->number);
    else
        snprintf(path, sizeof(path), "/sys/class/net/%s/operstate", port->name);
    FILE *file = fopen(path, "re");

    if (!file)
        return false;
    bool known = fgets(state, sizeof(state), file);

    fclose(file);
    return known && (port->device[0] ? !strstr(state, "ACTIVE") : strstr(state, "down") != NULL);
}

static const char *port_name(const struct fabric_port *port, int node, int rail)
{
    const struct step *step = step_of(port->ports);

    return nodeinfo_string(step_nodeinfo(step, node),
                           transport_port(&step->plan.transport, node, rail)->name);
}

static void port_tell(const struct fabric_port *port, bool works)
{
    const struct step *step = step_of(port->ports);
    const struct tasks *tasks = port->ports->tasks;
    uint64_t other_rails = transport_rails(&step->plan.transport, step->node) &
                           ~ports_down(port->ports->states, step->node, RAILS_FABRIC) &
                           ~bit(rail_of(port));
    int others = works ? 0 : others_down(port);
    struct error line;

    error_format(&line, "%sport %s on %s", port->line == PORT_PATH_NAMED ? "the path from " : "",
                 port_name(port, step->node, rail_of(port)), step->args.task.node);
    if (port->line == PORT_PATH_NAMED)
        error_append(&line, " to port %s on %s",
                     port_name(port, port->unreached, port->unreached_rail),
                     step_nodeinfo(step, port->unreached)->name);
    error_append(&line, works ? " works again" : " is down");
    if (others > 0 && port->line == PORT_NAMED)
        error_append(&line, ", as is this rail on %d other node%s", others, others > 1 ? "s" : "");
    if (!works)
        error_append(&line, other_rails ? "; its traffic has moved to the other rails"
                                        : "; there is no other rail, so its traffic waits");
    for (int i = 0; i < tasks->rank_count; i++) {
        if (tasks->ranks[i]->program) {
            client_warn(tasks->ranks[i]->program, line.text);
            break;
        }
    }
}

/* With more than two nodes, publishing a guess would take a good port from the other pairs. */
static void verdict_due(struct timer *timer)
{
    struct fabric_port *port = container_of(timer, struct fabric_port, verdict);
    const struct step *step = step_of(port->ports);
    bool is_down = is_published_down(port, step->node);

    if (port->line != PORT_UNNAMED ||
        (is_down ? step->loop->clock() - port->lower_down_ms < VERDICT_MS + LINE_MS
                 : others_down(port) > 0 || step->node > port->unreached ||
                       rail_is_down(port->ports, port->unreached, port->unreached_rail)))
        return;
    port->line = is_down ? PORT_NAMED : PORT_PATH_NAMED;
    port_tell(port, false);
    if (step->plan.table->node_count == 2)
        port_state_set(port->ports->states, RAILS_FABRIC, rail_of(port), false);
}

static void failure_take(struct fabric_port *port, int node, int rail, uint32_t failures)
{
    const struct step *step = step_of(port->ports);
    bool telling = failures >= TELLING_FAILURES && !rail_is_down(port->ports, node, rail);

    if (is_published_down(port, step->node))
        return;
    if (kernel_says_down(&table_fabric(step->plan.table)->ports[rail_of(port)]) ||
        (telling && port->unreached >= 0 && port->unreached != node &&
         !rail_is_down(port->ports, port->unreached, port->unreached_rail))) {
        timer_set(&port->verdict, LINE_MS);
        port_state_set(port->ports->states, RAILS_FABRIC, rail_of(port), false);
    } else if (telling && port->unreached != node) {
        port->unreached = node;
        port->unreached_rail = rail;
        timer_set(&port->verdict, VERDICT_MS);
    }
}

void fabric_ports_take_note(struct fabric_ports *ports, int node, enum relay_kind kind,
                            const struct relay_note *note)
{
    const struct step *step = step_of(ports);
    struct fabric_port *port = &ports->by_rail[note->rail % MAX_RAILS];
    int peer_rail = note->peer_rail % MAX_RAILS;

    if (!table_fabric(step->plan.table) ||
        !transport_port(&step->plan.transport, step->node, rail_of(port)) ||
        !transport_port(&step->plan.transport, node, peer_rail))
        return;
    if (kind == RELAY_CLOSE && note->failures > 0) {
        if (note->failures == TELLING_FAILURES)
            port_count_failure(&ports->states->use[RAILS_FABRIC][rail_of(port)], node);
        failure_take(port, node, peer_rail, note->failures);
    } else if (kind == RELAY_LANE_WORKS &&
               (port->unreached == node || is_published_down(port, step->node))) {
        timer_clear(&port->verdict);
        if (port->line != PORT_UNNAMED)
            port_tell(port, true);
        port->line = PORT_UNNAMED;
        port->unreached = -1;
        port_state_set(ports->states, RAILS_FABRIC, rail_of(port), true);
    }
}

void fabric_ports_take_event(struct fabric_ports *ports, const struct event *event)
{
    const struct step *step = step_of(ports);

    for (uint64_t set = event->ports.down[RAILS_FABRIC]; set && (int)event->ports.node < step->node;
         set &= set - 1)
        ports->by_rail[bits_first(set)].lower_down_ms = step->loop->clock();
}

void fabric_ports_init(struct fabric_ports *ports, struct port_states *states,
                       const struct tasks *tasks)
{
    ports->states = states;
    ports->tasks = tasks;
    for (int rail = 0; rail < MAX_RAILS; rail++)
        ports->by_rail[rail] =
            (struct fabric_port){ ports, -1, 0,
                                  .verdict = { step_of(ports)->loop, .due = verdict_due } };
}
