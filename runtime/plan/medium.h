/* Media: the kinds of network that a transport can run on, and the rails that each would use. */
#pragma once

#include "plan/rails.h"

/* No speed makes up for a later tier. */
enum medium_tier {
    TIER_HARDWARE,
    TIER_SOFTWARE, /* RDMA that the kernel imitates */
    TIER_SOCKETS,
};

struct medium {
    const char *name;
    enum medium_tier tier;
    enum rail_class class;
    enum port_kind kind; /* PORT_KINDS for any */
    bool has_verbs;
    const char *provider; /* of libfabric */
};

enum {
    MEDIA = 7
};

extern const struct medium media[MEDIA];

/* What a medium offers a step. */
struct offer {
    const struct medium *medium;
    struct rails *rails;
    uint64_t *chosen, *usable; /* by node, like `chosen` and `allowed` of the rails */
    uint64_t mbps;             /* of the chosen ports of all nodes */
    const char *owner;         /* the first node that has a port on the medium, or NULL */
};

enum {
    OFFER_WORDS = 3 * MEDIA
};

/* Call after rails_choose(). Sorts the offers, the best first. `sets` has OFFER_WORDS words for
 * each node, and must outlive them. */
void offers_make(struct offer offers[MEDIA], struct rails *ip, struct rails *fabric,
                 uint64_t *sets);

/* In Mbit/s, of the medium's ports that are up and not excluded, whether or not they form a rail.
 */
uint32_t offer_fastest_port(const struct offer *offer);

/* Whether every two nodes have a rail of the offer in common. */
bool offer_joins(const struct offer *offer, struct error *why);
