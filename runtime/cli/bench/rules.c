/* Builds and writes the tuning table of `gcoll tune`. */
#include "cli/bench/rules.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "util/bits.h"

void rules_open(struct rules *rules, const char *path, struct comm_facts layout)
{
    *rules = (struct rules){ .path = path, .layout = layout, .list = json_array() };
    snprintf(rules->draft, sizeof(rules->draft), "%s.%d", path, (int)getpid());
}

void rules_close(struct rules *rules)
{
    json_decref(rules->list);
    free(rules->in_force.rules);
}

static json_t *rule_make(const char *collective, const char *algorithm, struct comm_facts layout,
                         uint64_t max_bytes)
{
    return json_pack("{s:s, s:i, s:i, s:i, s:s, s:o*}", "collective", collective, "nodes",
                     layout.nodes, "ranks_per_node", layout.ranks_per_node, "rails", layout.rails,
                     "algorithm", algorithm, "max_bytes",
                     max_bytes < RULE_UNLIMITED ? json_integer((json_int_t)max_bytes) : NULL);
}

/* As the library matches a rule. */
static bool rule_applies(const struct tuning_rule *rule, struct comm_facts layout,
                         unsigned operations)
{
    return operations >> collective_find(rule->collective) & 1 &&
           log2_up((int)rule->nodes) == log2_up(layout.nodes) &&
           (int)rule->ranks_per_node == layout.ranks_per_node && (int)rule->rails == layout.rails;
}

static void in_force_load(struct rules *rules)
{
    struct settings settings;
    struct error error;

    cli_settings_load(&settings);
    /* The step has its own copy, so the file may be out of a container's sight. */
    if (tuning_load(settings.tuning, &rules->in_force, &error) < 0)
        fprintf(stderr, "gcoll: the rules in force will not be carried over: %s\n", error.text);
}

void rules_load(struct rules *rules, unsigned operations)
{
    struct tuning old = { 0 };
    struct error error;
    FILE *probe = fopen(rules->draft, "wxe");

    if (!probe)
        cli_fail(EXIT_FAILURE, "cannot write %s (%s); choose another --output", rules->path,
                 strerror(errno));
    fclose(probe);
    unlink(rules->draft);
    if (access(rules->path, F_OK) == 0 && tuning_load(rules->path, &old, &error) < 0)
        cli_fail(EXIT_FAILURE, "%s, under another --output", error.text);
    for (uint32_t i = 0; i < old.count; i++) {
        const struct tuning_rule *rule = &old.rules[i];
        struct comm_facts layout = { (int)rule->nodes, (int)rule->ranks_per_node, (int)rule->rails,
                                     0 };

        if (layout.nodes != rules->layout.nodes || !rule_applies(rule, rules->layout, operations))
            json_array_append_new(
                rules->list, rule_make(rule->collective, rule->algorithm, layout, rule->max_bytes));
    }
    free(old.rules);
    in_force_load(rules);
}

void rules_add(struct rules *rules, enum collective collective, const char *algorithm,
               uint64_t max_bytes)
{
    json_t *rule = rule_make(collective_name(collective), algorithm, rules->layout, max_bytes);
    size_t last = json_array_size(rules->list) - 1;
    const json_t *before = json_array_get(rules->list, last);
    const char *key;
    json_t *value;
    bool extends = true;

    json_object_foreach (rule, key, value)
        extends &= !strcmp(key, "max_bytes") || json_equal(value, json_object_get(before, key));
    if (extends)
        json_array_set_new(rules->list, last, rule);
    else
        json_array_append_new(rules->list, rule);
}

bool rules_in_force_reach(const struct rules *rules, enum collective collective, uint64_t bytes)
{
    for (uint32_t i = 0; i < rules->in_force.count; i++)
        if (rule_applies(&rules->in_force.rules[i], rules->layout, 1U << collective) &&
            rules->in_force.rules[i].max_bytes >= bytes)
            return true;
    return false;
}

void rules_inherit(struct rules *rules, enum collective collective, uint64_t bytes)
{
    /* In the library's order: rules for just this many nodes come first. */
    for (int exact = 1; exact >= 0; exact--) {
        for (uint32_t i = 0; i < rules->in_force.count; i++) {
            const struct tuning_rule *rule = &rules->in_force.rules[i];

            if (rule_applies(rule, rules->layout, 1U << collective) && rule->max_bytes > bytes &&
                ((int)rule->nodes == rules->layout.nodes) == exact) {
                bytes = rule->max_bytes;
                rules_add(rules, collective, rule->algorithm, bytes);
            }
        }
    }
}

json_t *rules_write(const struct rules *rules)
{
    json_t *table = json_pack("{s:i, s:O}", "format", TUNING_FORMAT, "rules", rules->list);

    if (json_array_size(rules->list) > MAX_TUNING_RULES)
        cli_fail(EXIT_FAILURE, "%s would have more than %d rules; remove layouts that are not used",
                 rules->path, MAX_TUNING_RULES);
    if (json_dump_file(table, rules->draft, JSON_INDENT(1)) < 0 ||
        rename(rules->draft, rules->path) < 0)
        cli_fail(EXIT_FAILURE, "cannot write %s: %s", rules->path, strerror(errno));
    return table;
}
