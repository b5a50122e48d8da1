/* Chooses the transport that carries a step's data between nodes: verbs, libfabric or TCP. The
 * choice is a pure function of the node infos and the user's request (`struct transport_setting`,
 * from --gcoll-transport), so that every node comes to the same result. */
#pragma once

#include "config/settings.h"
#include "plan/medium.h"
#include "proto/table.h"

struct transport_choice {
    enum fabric_kind kind;
    char name[TRANSPORT_NAME_BYTES], provider[PROVIDER_NAME_BYTES];
    /* Unless the kind is FABRIC_NONE, what the transport runs on: see struct offer. */
    const struct medium *medium;
    const struct rails *rails;
    uint64_t *chosen, *usable;
    /* The rails of the next medium that the transport serves, for a pair whose own carry nothing.
     * The fabric numbers them after `rails`, and so does the set. */
    const struct rails *backup_rails;
    uint64_t backup;
    /* The step's best RDMA ports, which are of use to other libraries under any transport. */
    const struct rails *rdma_rails;
    const uint64_t *rdma_chosen;
    uint64_t *sets;         /* holds those above; the caller frees it, also after a failure */
    struct error downgrade; /* why some node's fabric goes unused, or empty */
};

/* Call after rails_choose(). Fails if `wanted` names a transport that not all nodes have. Of the
 * fabric's rails, only those of the best medium stay chosen and allowed. */
int transport_choose(struct transport_choice *choice, struct rails *ip, struct rails *fabric,
                     const struct transport_setting *wanted, struct error *error);

/* Like rails_share(), for sets of `rdma_rails`. */
void transport_share_rdma(const struct transport_choice *choice, int node, uint64_t *by_task);

/* The fabric's rails that the transport may use on the node, with those of the next medium. */
uint64_t transport_rails(const struct transport_choice *choice, int node);

/* The node's port on one of the fabric's rails, or NULL if the transport does not use one there. */
const struct nodeinfo_port *transport_port(const struct transport_choice *choice, int node,
                                           int rail);

/* Whether the transport takes one of its rails by link-local addresses, as TCP does where NICs
 * share a subnet. libfabric knows a NIC only by its other addresses. */
bool transport_is_link_local(const struct transport_choice *choice, int rail);

/* Fills in the fabric part of the step table, except the ports, which differ from node to node. */
void transport_plan(const struct transport_choice *choice, const struct settings *settings,
                    struct step_table *table);
void transport_plan_ports(const struct transport_choice *choice, int node,
                          struct step_table *table);
