/* The table that `gcoll tune` is writing: the kept rules of the output file, and then the new. */
#pragma once

#include <jansson.h>
#include <limits.h>

#include "algo/algorithm.h"
#include "api/inspect.h"
#include "config/tuning_file.h"

#define RULE_UNLIMITED ((uint64_t)INT64_MAX)

struct rules {
    const char *path;
    char draft[PATH_MAX];
    struct comm_facts layout;
    json_t *list;
    struct tuning in_force; /* the table that this step follows */
};

/* Starts an empty list. */
void rules_open(struct rules *rules, const char *path, struct comm_facts layout);
void rules_close(struct rules *rules);

/* For the process that writes. Takes over the output file's rules, but for those of this layout and
 * these `operations`, and loads the table in force. Runs before measuring, so that a bad path costs
 * no time, and a file that is no table is not overwritten. */
void rules_load(struct rules *rules, unsigned operations);

/* Adds a rule, or extends the last one if that names the same algorithm. */
void rules_add(struct rules *rules, enum collective collective, const char *algorithm,
               uint64_t max_bytes);

/* Whether the table in force, and not the built-in rules, chooses for blocks of `bytes`. */
bool rules_in_force_reach(const struct rules *rules, enum collective collective, uint64_t bytes);

/* Adds the rules in force for blocks of more than `bytes`. Without them, tuning again under an
 * installed table would lose what that table gains. */
void rules_inherit(struct rules *rules, enum collective collective, uint64_t bytes);

/* Replaces the output file. Returns the table, which the caller frees. */
json_t *rules_write(const struct rules *rules);
