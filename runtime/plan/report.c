/* Builds the JSON report of a step plan: tasks, rails, unused ports, warnings and launch times. */
#include "plan/report.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "util/bits.h"
#include "util/ranges.h"

static const char *const kind_names[PORT_KINDS] = { "ethernet", "infiniband", "roce",   "slingshot",
                                                    "efa",      "omni-path",  "unknown" };

/* An interface's name may hold any bytes; those that are no text would spoil JSON or a terminal. */
static json_t *text_json(const char *text)
{
    json_t *valid = json_string(text);
    char *copy = strdup(text);

    for (char *c = copy; c && *c; c++)
        if (iscntrl((unsigned char)*c) || (!valid && (unsigned char)*c > 127))
            *c = '?';
    json_t *result = json_string(copy);

    json_decref(valid);
    free(copy);
    return result;
}

static json_t *list_json(const char *list, const char *separator)
{
    json_t *array = json_array();
    char *copy = strdup(list);

    for (char *rest = copy, *item; (item = strsep(&rest, separator));)
        if (*item)
            json_array_append_new(array, text_json(item));
    free(copy);
    return array;
}

static void number_append(uint32_t number, void *array)
{
    json_array_append_new(array, json_integer(number));
}

static void append_once(json_t *array, const char *text)
{
    json_t *item = *text ? text_json(text) : NULL;

    for (size_t i = 0; item && i < json_array_size(array); i++)
        if (json_equal(item, json_array_get(array, i))) {
            json_decref(item);
            return;
        }
    json_array_append_new(array, item);
}

static void ports_list(const struct rails *rails, int node, uint64_t set, json_t *names,
                       json_t *nics)
{
    const struct nodeinfo *nodeinfo = rails->node_map->nodeinfos[node];

    for (; set; set &= set - 1) {
        const struct nodeinfo_port *port = rail_port(rails, node, bits_first(set));

        append_once(names, nodeinfo_string(nodeinfo, port->name));
        append_once(nics, nodeinfo_string(nodeinfo, port->pci));
    }
}

static json_t *task_json(const struct step_plan *step_plan, int node, int local,
                         uint64_t rdma_rails)
{
    const struct nodeinfo *nodeinfo = step_plan->node_map.nodeinfos[node];
    const struct nodeinfo_rank *task = &nodeinfo_ranks(nodeinfo)[local];
    json_t *rails = json_array(), *nics = json_array(), *numa = json_array();

    rank_list_each(nodeinfo_string(nodeinfo, task->numa), MAX_CPUS, number_append, numa);
    ports_list(&step_plan->ip, node, table_ranks(step_plan->table)[task->rank].rails, rails, nics);
    ports_list(step_plan->transport.rdma_rails, node, rdma_rails, rails, nics);
    return json_pack("{s:i, s:o, s:o, s:o, s:o, s:o, s:o}", "rank", task->rank, "node",
                     text_json(nodeinfo->name), "cpus",
                     text_json(nodeinfo_string(nodeinfo, task->cpus)), "numa", numa, "gpus",
                     list_json(nodeinfo_string(nodeinfo, task->gpus), ","), "nics", nics, "rails",
                     rails);
}

static json_t *tasks_json(const struct step_plan *step_plan)
{
    uint64_t rdma_rails[MAX_LOCAL_TASKS];
    json_t *tasks = json_array();

    for (int rank = 0; rank < step_plan->node_map.rank_count; rank++)
        json_array_append_new(tasks, json_null());
    for (int node = 0; node < step_plan->node_map.node_count; node++) {
        const struct nodeinfo *nodeinfo = step_plan->node_map.nodeinfos[node];

        transport_share_rdma(&step_plan->transport, node, rdma_rails);
        for (int local = 0; local < nodeinfo->rank_count; local++)
            json_array_set_new(tasks, nodeinfo_ranks(nodeinfo)[local].rank,
                               task_json(step_plan, node, local, rdma_rails[local]));
    }
    return tasks;
}

static void rails_append(json_t *array, const struct rails *rails)
{
    for (int r = 0; r < rails->count; r++) {
        const struct rail *rail = &rails->rails[r];
        char address[ADDRESS_TEXT_BYTES];
        int nodes = 0, example = 0;

        for (int node = rails->node_map->node_count - 1; node >= 0; node--)
            if (bits_have(rails->allowed[node] | rails->rdma[node], r))
                nodes++, example = node;
        if (nodes == 0)
            continue;
        const struct nodeinfo_port *port = rail_port(rails, example, r);

        port_address_text(port, rail->network, address);
        json_array_append_new(
            array,
            json_pack("{s:o, s:s, s:o, s:i, s:i, s:b, s:b}", "interface",
                      text_json(nodeinfo_string(rails->node_map->nodeinfos[example], port->name)),
                      "kind", kind_names[rail->kind], "network",
                      rail->routed ? json_string("routed")
                                   : json_sprintf("%s/%d", address, rail->prefix),
                      "mbps", port->mbps, "nodes", nodes, "link_local", rail->link_local, "tcp",
                      rail->family != PORT_FABRIC && bits_have(rails->allowed[example], r)));
    }
}

/* Also true if an earlier address of the interface gives the same reason. */
static bool interface_is_used(const struct nodeinfo *nodeinfo, const enum port_state *states,
                              int index)
{
    const struct nodeinfo_port *ports = nodeinfo_ports(nodeinfo);

    for (int i = 0; i < nodeinfo->port_count; i++)
        if (!strcmp(nodeinfo_string(nodeinfo, ports[i].name),
                    nodeinfo_string(nodeinfo, ports[index].name)) &&
            (states[i] == PORT_USABLE || (i < index && states[i] == states[index])))
            return true;
    return false;
}

static json_t *unused_json(const struct step_plan *step_plan)
{
    enum port_state states[MAX_PORTS];
    json_t *array = json_array();

    for (int node = 0; node < step_plan->node_map.node_count; node++) {
        const struct nodeinfo *nodeinfo = step_plan->node_map.nodeinfos[node];
        const struct nodeinfo_port *ports = nodeinfo_ports(nodeinfo);

        for (int i = 0; i < nodeinfo->port_count; i++)
            states[i] = rails_port_state(
                port_class(&ports[i]) == RAILS_IP ? &step_plan->ip : &step_plan->fabric, node, i);
        for (int i = 0; i < nodeinfo->port_count; i++)
            if (!interface_is_used(nodeinfo, states, i))
                json_array_append_new(array,
                                      json_pack("{s:o, s:o, s:s}", "node",
                                                text_json(nodeinfo->name), "interface",
                                                text_json(nodeinfo_string(nodeinfo, ports[i].name)),
                                                "reason", port_state_reason(states[i])));
    }
    return array;
}

/* Notes on setups that may be intentional, and so do not deserve a warning at every launch. */
static json_t *notes_json(const struct node_map *node_map)
{
    struct error note = { "" };

    for (int node = 0; node < node_map->node_count && !note.text[0]; node++)
        if (node_map->nodeinfos[node]->gpus_hidden)
            error_format(&note,
                         "the tasks on %s see only their own GPUs, which can keep NCCL and RCCL "
                         "from copying directly between them; use --gres-flags=allow-task-sharing "
                         "(Slurm 23.11.4 or later), or --gpus-per-node without --gpus-per-task",
                         node_map->nodeinfos[node]->name);
    return list_json(note.text, "\n");
}

json_t *report_build(const struct step_plan *step_plan, const struct settings *settings,
                     const struct phase_time *phases, int phase_count)
{
    json_t *rails = json_array(), *times = json_object();
    struct error warnings;

    rails_append(rails, &step_plan->ip);
    rails_append(rails, &step_plan->fabric);
    for (int i = 0; i < phase_count; i++)
        json_object_set_new(times, phases[i].name, json_real(phases[i].ms));
    step_plan_warnings(step_plan, settings, &warnings);
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "tasks", tasks_json(step_plan), "rails",
                     rails, "transport", text_json(step_plan->transport.name), "unused",
                     unused_json(step_plan), "warnings", list_json(warnings.text, "\n"), "notes",
                     notes_json(&step_plan->node_map), "launch_ms", times);
}
