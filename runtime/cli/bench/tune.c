/* `gcoll tune`: times every algorithm on this step's layout, and writes the fastest for each size
 * into a tuning table. */
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/bench/workload.h"
#include "cli/cli.h"
#include "config/tuning_file.h"
#include "reduce/reduce.h"

enum {
    MAX_ALGORITHMS = 8,
    TRIALS = 3,
    SMALLEST_BYTES = 8,
    LARGEST_BYTES = 32 << 20
};

/* Another algorithm takes over only if it is this much faster, so that noise makes no rules. */
static const double takeover = 1.05;

static const char usage[] =
    "usage: srun --gcoll gcoll tune [OPTION]...\n\n"
    "Finds the fastest algorithms for this step's layout. Install the table "
    "as\n" TUNING_DEFAULT_PATH ", or name it in GCOLL_TUNING.\n\n"
    "  -o, --output=FILE\n      tuning.json by default. Its rules for other layouts and\n"
    "      collectives are kept.\n" SWEEP_USAGE;

struct tune {
    struct sweep sweep;
    struct workload workload;
    const char *path;
    json_t *rules; /* the kept ones, then the new */
};

static json_t *rule_make(const char *collective, const char *algorithm, struct comm_facts layout)
{
    return json_pack("{s:s, s:i, s:i, s:i, s:s}", "collective", collective, "nodes", layout.nodes,
                     "ranks_per_node", layout.ranks_per_node, "rails", layout.rails, "algorithm",
                     algorithm);
}

static bool rule_is_replaced(const struct tune *tune, const struct tuning_rule *rule)
{
    const struct comm_facts *facts = &tune->workload.facts;

    return tune->sweep.operations >> collective_find(rule->collective) & 1 &&
           (int)rule->nodes == facts->nodes && (int)rule->ranks_per_node == facts->ranks_per_node &&
           (int)rule->rails == facts->rails;
}

/* Keeps the existing table's other rules. Runs before measuring, so that a bad path costs no time,
 * and a file that is no table is not overwritten. */
static void rules_keep(struct tune *tune, const char *draft)
{
    struct tuning old = { 0 };
    struct error error;
    FILE *probe = fopen(draft, "wxe");

    if (!probe)
        cli_fail(EXIT_FAILURE, "cannot write %s (%s); choose another --output", tune->path,
                 strerror(errno));
    fclose(probe);
    unlink(draft);
    if (access(tune->path, F_OK) == 0 && tuning_load(tune->path, &old, &error) < 0)
        cli_fail(EXIT_FAILURE, "%s, under another --output", error.text);
    for (uint32_t i = 0; i < old.count; i++) {
        const struct tuning_rule *rule = &old.rules[i];

        if (rule_is_replaced(tune, rule))
            continue;
        json_t *kept = rule_make(rule->collective, rule->algorithm,
                                 (struct comm_facts){ (int)rule->nodes, (int)rule->ranks_per_node,
                                                      (int)rule->rails, 0 });

        if (rule->max_bytes < INT64_MAX)
            json_object_set_new(kept, "max_bytes", json_integer((json_int_t)rule->max_bytes));
        json_array_append_new(tune->rules, kept);
    }
    free(old.rules);
}

static double median_of_three(const double t[TRIALS])
{
    return fmax(fmin(t[0], t[1]), fmin(fmax(t[0], t[1]), t[2]));
}

static const char *fastest_find(struct workload *w, const char *incumbent)
{
    const char *collective = collective_name(w->operation), *name, *best = NULL;
    double times[MAX_ALGORITHMS][TRIALS] = { { 0 } }, best_us = INFINITY;

    for (int trial = 0; trial < TRIALS; trial++) {
        for (int i = 0; i < MAX_ALGORITHMS && (name = algorithm_name_at(w->operation, i)); i++) {
            workload_use(w, name);
            if (trial == 0 && workload_check(w) != 0)
                cli_fail(EXIT_FAILURE,
                         "%s with %s gave wrong results; check the nodes' memory and network",
                         collective, name);
            times[i][trial] = workload_time(w);
            if (trial + 1 < TRIALS)
                continue;
            double us = median_of_three(times[i]) / (strcmp(name, incumbent) ? 1 : takeover);

            if (us < best_us) {
                best_us = us;
                best = name;
            }
        }
    }
    return best;
}

/* A rule reaches halfway, by ratio, to the size at which another algorithm won. Below --min the
 * present choice is written down, since a rule has no lower limit. The last rule is left open only
 * if it was measured on sizes so large that bandwidth is all that counts. */
static void rules_measure(struct tune *tune)
{
    struct workload *w = &tune->workload;
    struct sweep sweep = tune->sweep;
    const char *winner = NULL;
    json_t *rule = NULL;
    int operation = -1;

    while (sweep.min_bytes / sweep.factor >= SMALLEST_BYTES)
        sweep.min_bytes /= sweep.factor;
    for (size_t bytes = 0; workload_next(w, &sweep, &bytes); operation = (int)w->operation) {
        bool continues = winner && operation == (int)w->operation;

        workload_progress(w);
        const char *fastest = workload_use(w, NULL);
        double reach = (double)(w->count * type_bytes(w->type)) * sqrt(sweep.factor);

        if (bytes * sweep.factor > tune->sweep.min_bytes)
            fastest = fastest_find(w, continues ? winner : fastest);
        if (!continues || fastest != winner) {
            winner = fastest;
            rule = rule_make(collective_name(w->operation), winner, w->facts);
            json_array_append_new(tune->rules, rule);
        }
        if (bytes >= LARGEST_BYTES && bytes * sweep.factor > sweep.max_bytes)
            json_object_del(rule, "max_bytes");
        else
            json_object_set_new(rule, "max_bytes", json_integer((json_int_t)reach));
    }
    if (!rule)
        cli_fail(
            EXIT_USAGE,
            "there is nothing to measure; raise --max, or name a collective other than barrier");
}

static void table_write(const struct tune *tune, const char *draft)
{
    json_t *table = json_pack("{s:i, s:O}", "format", TUNING_FORMAT, "rules", tune->rules);

    if (json_array_size(tune->rules) > MAX_TUNING_RULES)
        cli_fail(EXIT_FAILURE, "%s would have more than %d rules; remove layouts that are not used",
                 tune->path, MAX_TUNING_RULES);
    if (json_dump_file(table, draft, JSON_INDENT(1)) < 0 || rename(draft, tune->path) < 0)
        cli_fail(EXIT_FAILURE, "cannot write %s: %s", tune->path, strerror(errno));
    if (tune->sweep.json)
        cli_print_json(json_incref(table));
    else
        printf("%s has %zu rules. Install it as " TUNING_DEFAULT_PATH
               " on every node, or name it in GCOLL_TUNING.\n",
               tune->path, json_array_size(tune->rules));
    json_decref(table);
}

int tune_main(int argc, char **argv)
{
    static const struct option own[] = { SWEEP_OPTIONS,
                                         { "output", required_argument, NULL, 'o' },
                                         { 0 } };
    struct tune tune = {
        .sweep = { "world", (1U << OPERATIONS) - 1, SMALLEST_BYTES, LARGEST_BYTES, 4, false },
        .workload = { .type = GCOLL_FLOAT32, .milliseconds = 20 },
        .path = "tuning.json",
    };
    char draft[PATH_MAX];

    cli_join_step();
    for (int option;
         (option = cli_option(argc, argv, SWEEP_LETTERS "o:", own, usage, false)) != -1;)
        if (!sweep_option(&tune.sweep, &tune.workload, option, optarg))
            tune.path = optarg;
    if (optind < argc)
        cli_fail(EXIT_USAGE, "'%s' is not an option; name the table with --output", argv[optind]);
    /* A barrier follows the rules of the smallest allreduce. */
    tune.sweep.operations &= ~(1U << COLLECTIVE_BARRIER);
    workload_open(&tune.workload, &tune.sweep);
    tune.rules = json_array();
    snprintf(draft, sizeof(draft), "%s.%d", tune.path, (int)getpid());
    if (workload_leads())
        rules_keep(&tune, draft);
    rules_measure(&tune);
    if (workload_leads())
        table_write(&tune, draft);
    json_decref(tune.rules);
    workload_close(&tune.workload);
    return EXIT_SUCCESS;
}
