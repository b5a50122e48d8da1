/* `gcoll bench`: checks and times collectives over a range of sizes. Size, algbw and busbw mean
 * what they do in nccl-tests. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/bench/workload.h"
#include "cli/cli.h"
#include "reduce/reduce.h"
#include "util/bits.h"

static const char usage[] =
    "usage: srun --gcoll gcoll bench [OPTION]...\n\n"
    "Times collectives, by default allreduce from 8 bytes to 64 MiB.\n\n" SWEEP_USAGE
    "  -a, --algorithm=NAME|all\n      With all, compares them side by side.\n"
    "  --prepared\n      Times gcoll_start and gcoll_wait.\n"
    "  --device\n      Puts the buffers on each task's GPU.\n";

struct bench {
    struct sweep sweep;
    struct workload workload;
    const char *algorithm;
    bool compares, prints;
    json_t *results;
    long wrong;
};

/* Whether a rank sends or receives the whole buffer once, however many ranks there are. */
static bool moves_one_buffer(const struct workload *w)
{
    return w->operation == COLLECTIVE_BROADCAST || w->operation == COLLECTIVE_REDUCE ||
           w->operation == SENDRECV;
}

/* What one rank must send, as a multiple of the size. */
static double bus_factor(const struct workload *w)
{
    double n = gcoll_size(w->comm);

    if (moves_one_buffer(w))
        return 1;
    return (w->operation == COLLECTIVE_ALLREDUCE ? 2 : 1) * (n - 1) / n;
}

/* What the fullest node must send or receive, as a multiple of the size. */
static double network_factor(const struct workload *w)
{
    double n = gcoll_size(w->comm), nodes = w->facts.nodes, local = w->facts.ranks_per_node;

    if (moves_one_buffer(w))
        return 1;
    if (w->operation == COLLECTIVE_ALLREDUCE)
        return 2 * (nodes - 1) / nodes;
    return (collective_family(w->operation) == COLLECTIVE_ALLTOALL ? local : 1) * (n - local) / n;
}

static bool line_rate_is_known(const struct workload *w)
{
    return w->facts.nodes > 1 && w->facts.mbps > 0;
}

static void heading_print(const struct bench *bench)
{
    const struct workload *w = &bench->workload;
    const char *collective = operation_name(w->operation);

    printf("\n# %s%s, %s, %d ranks on %d node%s", w->prepared ? "prepared " : "", collective,
           type_name(w->type), gcoll_size(w->comm), w->facts.nodes, w->facts.nodes == 1 ? "" : "s");
    if (w->gpu)
        printf(", %s buffers", w->gpu->vendor->name);
    if (w->uses_alloc)
        printf(", gcoll_alloc buffers");
    if (line_rate_is_known(w))
        printf(", %g Gbit/s a node", w->facts.mbps / 1000);
    printf("\n# %10s %11s %19s %12s %17s", "size(B)", "count", "algorithm", "time(us)",
           "range(us)");
    if (!bench->compares)
        printf(" %11s %11s %7s", "algbw(GB/s)", "busbw(GB/s)", "line(%)");
    for (int i = 0; bench->compares && algorithm_name_at(w->operation, i); i++)
        printf(" %19s %17s", algorithm_name_at(w->operation, i), "range(us)");
    printf(" %6s\n", "wrong");
}

/* Checks the override's result, and records it with its timing. */
static const json_t *result_add(struct bench *bench, const char *override, struct spread us)
{
    struct workload *w = &bench->workload;
    const char *algorithm = workload_use(w, override);
    long wrong = workload_check(w);
    double algbw = (double)workload_bytes(w) / us.median / 1e3;
    double line = algbw * network_factor(w) * 8000 / w->facts.mbps;
    json_t *result = json_pack(
        "{s:s, s:I, s:I, s:s, s:b, s:f, s:f, s:f, s:f, s:f, s:o, s:I}", "collective",
        operation_name(w->operation), "size", (json_int_t)workload_bytes(w), "count",
        (json_int_t)w->count, "algorithm", algorithm, "forced", override != NULL, "time_us",
        us.median, "time_min_us", us.low, "time_max_us", us.high, "algbw_GBps", algbw, "busbw_GBps",
        algbw * bus_factor(w), "line_rate_share",
        line_rate_is_known(w) ? json_real(line) : json_null(), "wrong", (json_int_t)wrong);

    bench->wrong += wrong;
    json_array_append_new(bench->results, result);
    return result;
}

static double number_at(const json_t *result, const char *key)
{
    return json_number_value(json_object_get(result, key));
}

static void time_append(struct error *row, int width, const json_t *result)
{
    char range[48];

    snprintf(range, sizeof(range), "%.2f-%.2f", number_at(result, "time_min_us"),
             number_at(result, "time_max_us"));
    error_append(row, " %*.2f %17s", width, number_at(result, "time_us"), range);
}

static void row_run(struct bench *bench)
{
    struct workload *w = &bench->workload;
    const char *overrides[MAX_TURNS] = { bench->compares ? NULL : bench->algorithm };
    int count = 1 + (bench->compares ? algorithms_list(w->operation, overrides + 1) : 0);
    long wrong_before = bench->wrong;
    struct timing timings[MAX_TURNS];
    struct error row;

    workload_fill(w);
    workload_time(w, overrides, count, timings);
    const json_t *result = result_add(bench, overrides[0], timing_spread(&timings[0]));

    error_format(&row, "%12zu %11zu %19s", workload_bytes(w), w->count,
                 json_string_value(json_object_get(result, "algorithm")));
    time_append(&row, 12, result);
    if (!bench->compares) {
        error_append(&row, " %11.3f %11.3f", number_at(result, "algbw_GBps"),
                     number_at(result, "busbw_GBps"));
        if (line_rate_is_known(w))
            error_append(&row, " %7.1f", 100 * number_at(result, "line_rate_share"));
        else
            error_append(&row, " %7s", "-");
    }
    for (int i = 1; i < count; i++)
        time_append(&row, 19, result_add(bench, overrides[i], timing_spread(&timings[i])));
    if (bench->prints) {
        printf("%s %6ld\n", row.text, bench->wrong - wrong_before);
        fflush(stdout);
    }
}

/* A name that none of the collectives has would silently time the automatic choice. */
static void algorithm_check(const struct bench *bench)
{
    enum collective first = bits_first(bench->sweep.operations);
    struct error known = { "" };
    const char *name;

    for (uint64_t set = bench->sweep.operations; set; set &= set - 1)
        for (int i = 0; (name = algorithm_name_at(bits_first(set), i)); i++)
            if (word_is(word_of(bench->algorithm), name))
                return;
    for (int i = 0; (name = algorithm_name_at(first, i)); i++)
        error_append(&known, "%s, ", name);
    cli_fail(EXIT_USAGE, "%s has no algorithm '%s'; use %sauto or all", operation_name(first),
             bench->algorithm, known.text);
}

static void options_read(struct bench *bench, int argc, char **argv)
{
    static const struct option own[] = {
        SWEEP_OPTIONS,
        { "algorithm", required_argument, NULL, 'a' },
        { "prepared", no_argument, NULL, 'p' },
        { "device", no_argument, NULL, 'g' },
        { 0 },
    };

    for (int option;
         (option = cli_option(argc, argv, SWEEP_LETTERS "a:", own, usage, false)) != -1;) {
        if (option == 'a')
            bench->algorithm = optarg;
        else if (option == 'g')
            bench->workload.on_device = true;
        else if (!sweep_option(&bench->sweep, &bench->workload, option, optarg))
            bench->workload.prepared = true;
    }
    if (optind < argc)
        cli_fail(EXIT_USAGE, "'%s' is not an option; name a collective with --collective",
                 argv[optind]);
    if (bench->workload.on_device && bench->workload.uses_alloc)
        cli_fail(EXIT_USAGE, "--memory=alloc gives host memory, and --device a GPU's; drop one");
    bench->compares = bench->algorithm && word_is(word_of(bench->algorithm), "all");
    if (bench->algorithm && !bench->compares && !word_is(word_of(bench->algorithm), "auto"))
        algorithm_check(bench);
}

/* NULL on a device. */
static const char *memory_name(const struct workload *w)
{
    if (w->gpu)
        return NULL;
    return w->uses_alloc ? "alloc" : "malloc";
}

int bench_main(int argc, char **argv)
{
    struct bench bench = {
        .sweep = { "world", 1U << COLLECTIVE_ALLREDUCE, 8, 64 << 20, 2, false },
        .workload = { .type = GCOLL_FLOAT32, .milliseconds = 50 },
    };
    struct workload *w = &bench.workload;
    int headed = -1;

    cli_join_step();
    options_read(&bench, argc, argv);
    workload_open(w, &bench.sweep);
    bench.prints = workload_leads() && !bench.sweep.json;
    bench.results = json_array();
    for (size_t bytes = 0; workload_next(w, &bench.sweep, &bytes); headed = (int)w->operation) {
        if (bench.prints && headed != (int)w->operation)
            heading_print(&bench);
        if (bench.sweep.json)
            workload_progress(w);
        row_run(&bench);
    }
    if (json_array_size(bench.results) == 0)
        cli_fail(EXIT_USAGE, "no size up to --max gives every rank an element; raise --max");
    if (workload_leads() && bench.sweep.json)
        cli_print_json(json_pack("{s:i, s:i, s:s, s:b, s:s?, s:s?, s:O}", "ranks",
                                 gcoll_size(w->comm), "nodes", w->facts.nodes, "type",
                                 type_name(w->type), "prepared", w->prepared, "device",
                                 w->gpu ? w->gpu->vendor->name : NULL, "memory", memory_name(w),
                                 "results", bench.results));
    json_decref(bench.results);
    workload_close(w);
    return bench.wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
