/* `gcoll tune`: times every algorithm on this step's layout against the present choice, writes
 * rules for those that are clearly faster, and prints what they gain. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/bench/rules.h"
#include "cli/bench/workload.h"
#include "cli/cli.h"
#include "reduce/reduce.h"
#include "util/bits.h"

enum {
    SMALLEST_BYTES = 8,
    LARGEST_BYTES = 32 << 20,
    /* The collectives that have rules of their own. */
    TUNABLE = (1U << COLLECTIVE_ALLGATHERV) - (1U << COLLECTIVE_BROADCAST)
};

/* The override that gives the present choice: a table's or the built-in one, whatever
 * GCOLL_ALGORITHM says. */
static const char present[] = "auto";

static const char usage[] =
    "usage: srun --gcoll gcoll tune [OPTION]...\n\n"
    "Finds the algorithms that beat the built-in rules on this step's layout. Install the table "
    "as\n" TUNING_DEFAULT_PATH ", or name it in GCOLL_TUNING.\n\n"
    "  -o, --output=FILE\n      tuning.json by default. Its rules for other layouts and\n"
    "      collectives are kept.\n" SWEEP_USAGE;

struct tune {
    struct sweep sweep;
    struct workload workload;
    struct rules rules;
    json_t *gains;
    int measured; /* sizes, over all collectives */
};

struct winner {
    const char *algorithm; /* NULL if none is clearly faster than the present choice */
    struct spread gain;
    double us, baseline_us;
};

static void candidate_check(struct workload *w, const char *algorithm)
{
    workload_use(w, algorithm);
    if (workload_check(w) != 0)
        cli_fail(EXIT_FAILURE, "%s with %s gave wrong results; check the nodes' memory and network",
                 collective_name(w->operation), algorithm);
}

/* The best of several is partly the luckiest, so it must win again on fresh timings, which also
 * give the gain. All ranks time the same turns, even if their communicators choose differently. */
static struct winner winner_find(struct workload *w)
{
    const char *turns[MAX_TURNS] = { present };
    int candidates = algorithms_list(w->operation, turns + 1);
    struct timing timings[MAX_TURNS];

    workload_fill(w);
    for (int i = 1; i <= candidates; i++)
        candidate_check(w, turns[i]);
    workload_time(w, turns, 1 + candidates, timings);
    int best = gain_find_best(&timings[0], timings + 1, candidates);

    if (best < 0)
        return (struct winner){ 0 };
    turns[1] = turns[1 + best];
    workload_time(w, turns, 2, timings);
    struct spread gain = gain_spread(&timings[0], &timings[1]);

    if (!gain_is_clear(gain) || !strcmp(turns[1], workload_use(w, present)))
        return (struct winner){ 0 };
    return (struct winner){ turns[1], gain, timing_spread(&timings[1]).median,
                            timing_spread(&timings[0]).median };
}

static const char *present_at(const struct workload *w, size_t count)
{
    struct workload probe = *w;

    probe.count = count;
    return workload_use(&probe, present);
}

/* A rule has no lower limit, so the sizes below a winner need rules that repeat the present choice.
 * Bisection finds where that changes, so that these rules change nothing. */
static void present_repeat(struct tune *tune, uint64_t after_bytes, uint64_t max_bytes)
{
    const struct workload *w = &tune->workload;
    size_t width = type_bytes(w->type), last = max_bytes / width;

    for (size_t count = after_bytes / width + 1; count <= last; count++) {
        const char *algorithm = present_at(w, count);

        for (size_t beyond = (2 * count < last ? 2 * count : last) + 1; beyond - count > 1;) {
            size_t middle = count + (beyond - count) / 2;

            if (strcmp(present_at(w, middle), algorithm) == 0)
                count = middle;
            else
                beyond = middle;
        }
        rules_add(&tune->rules, w->operation, algorithm, count * width);
    }
}

static void gain_report(struct tune *tune, const struct winner *winner)
{
    struct workload *w = &tune->workload;
    const char *collective = collective_name(w->operation), *baseline = workload_use(w, present);
    const char *origin =
        rules_in_force_reach(&tune->rules, w->operation, w->count * type_bytes(w->type))
            ? "table"
            : "built-in";

    json_array_append_new(
        tune->gains,
        json_pack("{s:s, s:I, s:s, s:f, s:s, s:s, s:f, s:f, s:f, s:f}", "collective", collective,
                  "size", (json_int_t)workload_bytes(w), "algorithm", winner->algorithm, "time_us",
                  winner->us, "baseline", baseline, "baseline_origin", origin, "baseline_time_us",
                  winner->baseline_us, "gain", winner->gain.median, "gain_low", winner->gain.low,
                  "gain_high", winner->gain.high));
    if (tune->sweep.json || !workload_leads())
        return;
    printf("%s, %zu bytes: %s is %.2f times as fast (%.2f-%.2f) as the %s choice, %s: %.2f us "
           "against %.2f\n",
           collective, workload_bytes(w), winner->algorithm, winner->gain.median, winner->gain.low,
           winner->gain.high, origin, baseline, winner->us, winner->baseline_us);
    fflush(stdout);
}

/* A winner's rule reaches halfway, by ratio, to the sizes on either side. It is left open only if
 * it was measured on the last size, and one so large that bandwidth is all that counts. */
static void collective_tune(struct tune *tune, enum collective collective)
{
    struct workload *w = &tune->workload;
    struct sweep sweep = tune->sweep;
    uint64_t ruled_bytes = 0, reach_bytes = 0;

    sweep.operations = 1U << collective;
    for (size_t bytes = 0; workload_next(w, &sweep, &bytes); tune->measured++) {
        double block_bytes = (double)(w->count * type_bytes(w->type)), half = sqrt(sweep.factor);
        uint64_t below_bytes = reach_bytes;

        if (!reach_bytes && block_bytes / half >= SMALLEST_BYTES)
            below_bytes = (uint64_t)(block_bytes / half);
        reach_bytes = bytes >= LARGEST_BYTES && bytes * sweep.factor > sweep.max_bytes
                          ? RULE_UNLIMITED
                          : (uint64_t)(block_bytes * half);
        workload_progress(w);
        struct winner winner = winner_find(w);

        if (!winner.algorithm)
            continue;
        present_repeat(tune, ruled_bytes, below_bytes);
        rules_add(&tune->rules, collective, winner.algorithm, reach_bytes);
        ruled_bytes = reach_bytes;
        gain_report(tune, &winner);
    }
    rules_inherit(&tune->rules, collective, ruled_bytes);
}

static void result_write(const struct tune *tune)
{
    json_t *table = rules_write(&tune->rules);
    size_t rules = json_array_size(tune->rules.list);

    if (tune->sweep.json) {
        json_object_set(table, "gains", tune->gains);
        cli_print_json(table);
        return;
    }
    printf("Another algorithm was clearly faster at %zu of %d sizes.\n",
           json_array_size(tune->gains), tune->measured);
    if (rules == 0)
        printf("%s has 0 rules: the built-in ones serve this layout.\n", tune->rules.path);
    else
        printf("%s has %zu rules. Install it as " TUNING_DEFAULT_PATH
               " on every node, or name it in GCOLL_TUNING.\n",
               tune->rules.path, rules);
    json_decref(table);
}

/* A barrier is passed over in silence: it follows the rules of the smallest allreduce. */
static void operations_check(unsigned operations)
{
    unsigned untunable = operations & ~(TUNABLE | 1U << COLLECTIVE_BARRIER);

    if (operations == ALL_OPERATIONS || !untunable)
        return;
    enum collective first = bits_first(untunable);

    if (first == SENDRECV)
        cli_fail(EXIT_USAGE,
                 "sendrecv has no algorithms to choose from; drop it from --collective");
    cli_fail(EXIT_USAGE, "%s follows the rules for %s; name that in --collective",
             collective_name(first), collective_name(collective_family(first)));
}

int tune_main(int argc, char **argv)
{
    static const struct option own[] = { SWEEP_OPTIONS,
                                         { "output", required_argument, NULL, 'o' },
                                         { 0 } };
    struct tune tune = {
        .sweep = { "world", ALL_OPERATIONS, SMALLEST_BYTES, LARGEST_BYTES, 4, false },
        .workload = { .type = GCOLL_FLOAT32, .milliseconds = 50 },
    };
    const char *path = "tuning.json";

    cli_join_step();
    for (int option;
         (option = cli_option(argc, argv, SWEEP_LETTERS "o:", own, usage, false)) != -1;)
        if (!sweep_option(&tune.sweep, &tune.workload, option, optarg))
            path = optarg;
    if (optind < argc)
        cli_fail(EXIT_USAGE, "'%s' is not an option; name the table with --output", argv[optind]);
    operations_check(tune.sweep.operations);
    tune.sweep.operations &= TUNABLE;
    workload_open(&tune.workload, &tune.sweep);
    rules_open(&tune.rules, path, tune.workload.facts);
    tune.gains = json_array();
    if (workload_leads())
        rules_load(&tune.rules, tune.sweep.operations);
    for (uint64_t set = tune.sweep.operations; set; set &= set - 1)
        collective_tune(&tune, bits_first(set));
    if (tune.measured == 0)
        cli_fail(
            EXIT_USAGE,
            "there is nothing to measure; raise --max, or name a collective other than barrier");
    if (workload_leads())
        result_write(&tune);
    json_decref(tune.gains);
    rules_close(&tune.rules);
    workload_close(&tune.workload);
    return EXIT_SUCCESS;
}
