/* What carries a step's data between nodes. A pure function of the node infos and the user's wish,
 * so that every node comes to the same result. */
#pragma once

#include "config/settings.h"
#include "plan/rails.h"
#include "proto/table.h"

struct transport_choice {
    enum fabric_kind kind;
    char name[TRANSPORT_NAME_BYTES], provider[PROVIDER_NAME_BYTES];
    const struct rails *rails; /* those that the fabric's rails are among */
    uint64_t *usable;          /* by node */
    struct error downgrade;    /* why some node's fabric goes unused, or empty */
};

/* After rails_choose(). Fails if the wish names what the nodes do not all have. */
int transport_choose(struct transport_choice *choice, const struct rails *ip,
                     const struct rails *fabric, const struct transport_wish *wish,
                     struct error *error);

/* Accepts a zeroed choice, and one that failed. */
void transport_choice_destroy(struct transport_choice *choice);

/* Fills in all but the ports, which differ from node to node. */
int transport_plan(const struct transport_choice *choice, const struct settings *settings,
                   struct step_table *table, struct error *error);
void transport_plan_ports(const struct transport_choice *choice, int node,
                          struct step_table *table);
