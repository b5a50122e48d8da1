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
};

static const struct step *step_of(const struct fabric_ports *ports)
{
    return ports->states->tree->step;
}

static int rail_of(const struct fabric_port *port)
{
    return (int)(port - port->ports->by_rail);
}

static bool is_published_down(const struct fabric_port *port, int node)
{
    return bits_have(ports_down(port->ports->states, node, RAILS_FABRIC), rail_of(port));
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

static void port_tell(struct fabric_port *port, bool works, const char *state)
{
    const struct step *step = step_of(port->ports);
    const struct step_table *table = step->plan.table;
    const struct table_fabric *fabric = table_fabric(table);
    const struct tasks *tasks = port->ports->tasks;
    uint64_t others = fabric->rails[table->rank_count + step->node] & ~bit(rail_of(port)) &
                      ~ports_down(port->ports->states, step->node, RAILS_FABRIC);
    struct error line;

    if (port->is_named != works)
        return;
    port->is_named = !works;
    error_format(&line, "port %s on %s %s%s", fabric->ports[rail_of(port)].name,
                 step->args.task.node, state,
                 works    ? ""
                 : others ? "; its traffic has moved to the other rails"
                          : "; its traffic waits, for there is no other rail");
    for (int i = 0; i < tasks->rank_count; i++) {
        if (tasks->ranks[i]->program) {
            client_warn(tasks->ranks[i]->program, line.text);
            break;
        }
    }
}

/* With more nodes, publishing a guess would take a good port from the other pairs. */
static void verdict_due(struct timer *timer)
{
    struct fabric_port *port = container_of(timer, struct fabric_port, verdict);
    const struct step *step = step_of(port->ports);
    struct error state;

    if (is_published_down(port, port->unreached) || step->node < port->unreached)
        return;
    error_format(&state, "does not reach %s", step_nodeinfo(step, port->unreached)->name);
    port_tell(port, false, state.text);
    if (step->plan.table->node_count == 2)
        port_state_set(port->ports->states, RAILS_FABRIC, rail_of(port), false);
}

static void failure_take(struct fabric_port *port, int node, uint32_t failures)
{
    const struct step *step = step_of(port->ports);
    bool telling = failures >= TELLING_FAILURES && !is_published_down(port, node);

    if (is_published_down(port, step->node))
        return;
    if (kernel_says_down(&table_fabric(step->plan.table)->ports[rail_of(port)]) ||
        (telling && port->unreached >= 0 && port->unreached != node &&
         !is_published_down(port, port->unreached))) {
        timer_clear(&port->verdict);
        port_tell(port, false, "is down");
        port_state_set(port->ports->states, RAILS_FABRIC, rail_of(port), false);
    } else if (telling && port->unreached != node) {
        port->unreached = node;
        timer_set(&port->verdict, VERDICT_MS);
    }
}

void fabric_ports_take_note(struct fabric_ports *ports, int node, enum relay_kind kind,
                            const struct relay_note *note)
{
    const struct step *step = step_of(ports);
    struct fabric_port *port = &ports->by_rail[note->rail % MAX_RAILS];

    if (!table_fabric(step->plan.table))
        return;
    if (kind == RELAY_CLOSE && note->failures > 0) {
        failure_take(port, node, note->failures);
    } else if (kind == RELAY_LANE_WORKS &&
               (port->unreached == node || is_published_down(port, step->node))) {
        timer_clear(&port->verdict);
        port->unreached = -1;
        port_tell(port, true, "works again");
        port_state_set(ports->states, RAILS_FABRIC, rail_of(port), true);
    }
}

void fabric_ports_init(struct fabric_ports *ports, struct port_states *states,
                       const struct tasks *tasks)
{
    ports->states = states;
    ports->tasks = tasks;
    for (int rail = 0; rail < MAX_RAILS; rail++)
        ports->by_rail[rail] =
            (struct fabric_port){ ports, -1,
                                  .verdict = { step_of(ports)->loop, .due = verdict_due } };
}
