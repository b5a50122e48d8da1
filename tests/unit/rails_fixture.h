/* Made-up steps, from lists of ports to a finished step plan. */
#pragma once

#include "plan/step_plan.h"
#include "tests/unit/place_fixture.h"
#include "topo/ports.h"

enum {
    TASKS_PER_NODE = 2
};

struct step {
    const char *filter;    /* as --gcoll-rails; may be NULL */
    const char *transport; /* likewise */
    /* Of every node. Without these two, it has TASKS_PER_NODE tasks that are near to nothing. */
    const struct machine *machine;
    const struct placement *placement;
    uint8_t modules;
    void (*probe)(struct rails *ip); /* records what the probes find; may be NULL */
    char *nodeinfos;
    size_t bytes;
    struct settings settings;
    struct step_plan step_plan;
    struct error error;
};

/* Those of the next node to be added. */
extern struct port_list ports;

/* `subnet` is an address with its prefix length. */
struct port *interface(const char *name, const char *subnet, uint32_t mbps);

/* Makes a node info of `ports`, and empties them. Node 0 is called n0. */
void step_add_node(struct step *step, int node);

/* Without `probe`, every rail works. */
int step_make_plan(struct step *step);
void step_destroy(struct step *step);

/* The names of the node's chosen ports, with commas. Valid until the next call. */
const char *chosen_names(const struct rails *rails, int node);
