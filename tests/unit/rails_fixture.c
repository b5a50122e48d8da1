#include "tests/unit/rails_fixture.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plan/nodeinfo_build.h"
#include "util/bits.h"

struct port_list ports;

struct port *interface(const char *name, const char *subnet, uint32_t mbps)
{
    struct port *port = port_add(&ports, name);
    bool ipv6 = strchr(subnet, ':');
    char host[ADDRESS_TEXT_BYTES];

    snprintf(host, sizeof(host), "%.*s", (int)strcspn(subnet, "/"), subnet);
    assert_int_equal(inet_pton(ipv6 ? AF_INET6 : AF_INET, host, port->nodeinfo.address.bytes), 1);
    port->nodeinfo.family = ipv6 ? PORT_IPV6 : PORT_IPV4;
    port->nodeinfo.prefix = (uint8_t)strtol(strchr(subnet, '/') + 1, NULL, 10);
    port->nodeinfo.mbps = mbps;
    return port;
}

void step_add_node(struct step *step, int node)
{
    int tasks = step->placement ? step->placement->task_count : TASKS_PER_NODE;
    uint32_t ranks[GPU_MAX];
    char name[NODE_NAME_BYTES];
    struct rail_filter filter;

    for (int i = 0; i < tasks; i++)
        ranks[i] = node * tasks + i;
    snprintf(name, sizeof(name), "n%d", node);
    assert_int_equal(rail_filter_parse(step->filter ? step->filter : "", &filter, &step->error), 0);
    ports_relate(&ports);
    ports_filter(&ports, &filter);
    struct nodeinfo *nodeinfo =
        nodeinfo_build(&(struct nodeinfo_facts){ name, tasks, ranks, .machine = step->machine,
                                                 .placement = step->placement, .ports = &ports });
    char *nodeinfos = nodeinfo ? realloc(step->nodeinfos, step->bytes + nodeinfo->bytes) : NULL;

    if (!nodeinfos)
        abort();
    nodeinfo->modules = step->modules;
    memcpy(nodeinfos + step->bytes, nodeinfo, nodeinfo->bytes);
    step->nodeinfos = nodeinfos;
    step->bytes += nodeinfo->bytes;
    free(nodeinfo);
    ports.count = 0;
    ports.matched_terms = 0;
}

int step_make_plan(struct step *step)
{
    settings_init(&step->settings);
    if (step->transport)
        assert_int_equal(setting_apply(&step->settings, setting_find(word_of("transport")), "",
                                       step->transport, &step->error),
                         0);
    if (step_plan_begin(&step->step_plan, step->nodeinfos, step->bytes, &step->settings,
                        &step->error) < 0)
        return -1;
    if (step->probe)
        step->probe(&step->step_plan.ip);
    return step_plan_finish(&step->step_plan, &step->settings, (struct tuning){ 0 }, 0,
                            &step->error);
}

void step_destroy(struct step *step)
{
    step_plan_destroy(&step->step_plan);
    free(step->nodeinfos);
}

const char *chosen_names(const struct rails *rails, int node)
{
    static struct error names;

    names.text[0] = '\0';
    for (uint64_t set = rails->chosen[node]; set; set &= set - 1)
        error_append(&names, "%s%s", names.text[0] ? "," : "",
                     nodeinfo_string(rails->node_map->nodeinfos[node],
                                     rail_port(rails, node, bits_first(set))->name));
    return names.text;
}
