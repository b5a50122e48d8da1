/* Chooses the addresses and interfaces that PyTorch, JAX, Gloo and NCCL are told to use. */
#include "launch/agent/bootstrap/advertise.h"

#include <stdio.h>

#include "config/foreign_setting.h"
#include "util/bits.h"

/* Rank 0's address on a rail that the probes have proved. Without such a rail, the address that
 * Slurm uses, or else the node's name. */
static void master_find(char *text, size_t bytes)
{
    const struct rails *rails = &agent.step_plan.ip;
    uint64_t proved = rails_for_address(rails);
    const struct nodeinfo_port *port =
        proved ? rail_port(rails, 0, bits_first(proved)) : nodeinfo_primary_port(agent_nodeinfo(0));

    if (port)
        port_address_text(port, port->address, text);
    else
        text_copy(text, bytes, agent_nodeinfo(0)->name);
}

static void interfaces_list(uint64_t set, char *text, size_t bytes)
{
    for (size_t used = 0; set && used < bytes; set &= set - 1) {
        const struct nodeinfo_port *port =
            rail_port(&agent.step_plan.ip, agent.node, bits_first(set));

        used += snprintf(text + used, bytes - used, "%s%s", used ? "," : "",
                         nodeinfo_string(agent_nodeinfo(agent.node), port->name));
    }
}

/* JAX dials by gRPC, which reads the first of each group of variables that is set. */
static bool proxy_catches(const struct task *task, const char *address)
{
    const char *proxy = task_variable(task, "grpc_proxy");
    const char *exempt = task_variable(task, "no_grpc_proxy");

    proxy = proxy ? proxy : task_variable(task, "https_proxy");
    proxy = proxy ? proxy : task_variable(task, "http_proxy");
    exempt = exempt ? exempt : task_variable(task, "no_proxy");
    return proxy && *proxy && !(exempt && no_proxy_holds(exempt, address));
}

struct advertised advertised_for(const struct task *task)
{
    /* A step of one node may be part of a larger job that the program joins by itself. */
    static struct advertised told = { .master = "127.0.0.1" };
    static bool decided;

    /* Decided once for all tasks, since the search visits every node. */
    if (!decided && agent.step_plan.node_map.node_count > 1) {
        uint64_t named = rails_for_names(&agent.step_plan.ip);

        master_find(told.master, sizeof(told.master));
        /* Each further name would give every Gloo group a full mesh and two threads more. */
        interfaces_list(named & -named, told.gloo, sizeof(told.gloo));
        interfaces_list(named, told.nccl, sizeof(told.nccl));
    }
    decided = true;
    /* The node's name is what JAX takes by itself, so the site's proxy is set up for that. */
    const char *host = proxy_catches(task, told.master) ? agent_nodeinfo(0)->name : told.master;

    snprintf(told.coordinator, sizeof(told.coordinator), strchr(host, ':') ? "[%s]" : "%s", host);
    return told;
}
