/* All the cards of a step, checked against each other. Nodes are numbered by their lowest rank. */
#pragma once

#include "proto/card.h"

struct roster {
    int node_count, rank_count;
    const struct card **cards;
};

/* `cards` lie end to end in any order, and must outlive the roster. */
int roster_init(struct roster *roster, const void *cards, size_t size, struct error *error);

/* Accepts a zeroed roster, and one whose making failed. */
void roster_destroy(struct roster *roster);

/* The node with this lowest rank, or -1. */
int roster_find(const struct roster *roster, uint32_t first_rank);

/* Adds the node's name and networks to a sentence, as in "n1 (eth0 10.0.0.1/24, ib0 ...)". */
void roster_describe(const struct roster *roster, int node, struct error *error);

/* Likewise, as what --gcoll-rails could name. */
void roster_offer(const struct roster *roster, int node, struct error *error);

enum {
    ADDRESS_TEXT_BYTES = 46
};

void port_address_text(const struct card_port *port, struct address address,
                       char text[ADDRESS_TEXT_BYTES]);
