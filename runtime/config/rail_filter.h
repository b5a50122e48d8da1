/* The filter that --gcoll-rails gives: a list of terms, each of which includes or excludes an
 * interface, an RDMA device or a subnet. */
#pragma once

#include "proto/nodeinfo.h"
#include "util/text.h"

enum {
    RAIL_PATTERN_BYTES = 128
};

struct rail_term {
    struct word text;
    bool excludes;
    bool exact; /* after '=', as in NCCL's lists: it is no prefix */
    int family; /* AF_INET or AF_INET6 for a subnet; 0 for a name */
    int prefix;
    struct address network;
};

struct rail_filter {
    int count;
    struct rail_term terms[MAX_RAILS];
};

/* A `^` excludes its item and all that follow. The filter points into `text`. */
int rail_filter_parse(const char *text, struct rail_filter *filter, struct error *error);

/* Fills the term in from its text. An address without a prefix stands for itself alone. */
int rail_term_parse(struct rail_term *term, struct error *error);

/* Whether the term, which may be a glob, is the name. A device names its ports, such as mlx5_0:1.
 */
bool rail_term_names(const struct rail_term *term, const char *name);

/* Whether the term is a prefix of the name: eth of eth0, and mlx5 of mlx5_0. One that ends in a
 * number is whole, so eth1 is no prefix of eth10 or eth1.100. */
bool rail_term_begins(const struct rail_term *term, const char *name);

struct address address_masked(struct address address, int prefix);
bool subnet_holds(struct address network, int prefix, struct address address);
