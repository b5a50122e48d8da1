/* Chooses the transport that carries a step's data between nodes: verbs, libfabric or TCP. The
 * choice is a pure function of the node infos and the user's request (`struct transport_setting`,
 * from --gcoll-transport), so that every node comes to the same result. */
#pragma once

#include "config/settings.h"
#include "plan/rails.h"
#include "proto/table.h"

struct transport_choice {
    enum fabric_kind kind;
    char name[TRANSPORT_NAME_BYTES], provider[PROVIDER_NAME_BYTES];
    const struct rails *rails; /* the IP or the fabric rails, whichever the transport runs on */
    uint64_t *usable;          /* by node; the caller frees it, also after a failure */
    struct error downgrade;    /* why some node's fabric goes unused, or empty */
};

/* Call after rails_choose(). Fails if `wanted` names a transport that not all nodes have. */
int transport_choose(struct transport_choice *choice, const struct rails *ip,
                     const struct rails *fabric, const struct transport_setting *wanted,
                     struct error *error);

/* Fills in the fabric part of the step table, except the ports, which differ from node to node. */
void transport_plan(const struct transport_choice *choice, const struct settings *settings,
                    struct step_table *table);
void transport_plan_ports(const struct transport_choice *choice, int node,
                          struct step_table *table);
