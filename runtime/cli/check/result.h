/* The result of `gcoll check`: words the evidence as the JSON that --json prints, and prints that
 * as a table. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "cli/check/evidence.h"
#include "cli/check/inventory.h"

/* One rail, with a node and an MTU for each of the evidence's ports. */
struct checked_rail {
    int rail;
    int *nodes;
    uint32_t *mtus, usual_mtu;
    struct evidence evidence; /* without rounds if nothing could be measured */
};

struct check {
    const struct step_plan *plan;
    const char *filter; /* as --gcoll-rails */
    int streams;        /* connections of a pair in each direction */
    uint64_t rail_set;
    int rail_count;
    struct checked_rail rails[MAX_RAILS];
    uint64_t filtered; /* rails that pass no TCP; those for RDMA get no rounds */
    double *scratch;   /* two numbers for each node */
};

json_t *result_build(const struct check *check);
void result_print(const json_t *result, FILE *stream);
