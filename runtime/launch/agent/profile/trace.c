/* Turns the runs in the nodes' reports into trace events, one at a time. */
#include "launch/agent/profile/trace.h"

#include <stdlib.h>
#include <sys/param.h>

#include "algo/algorithm.h"
#include "launch/agent/profile/summary.h"
#include "plan/json_at.h"

enum {
    STEP_RUNS = 1 << 18,
    MIN_RANK_RUNS = 16,
    MAX_RANK_RUNS = 1 << 15,
    /* A reader rounds the times, which must not make two slices overlap. */
    GAP_NS = 3,
    JSON_FLAGS = JSON_COMPACT | JSON_REAL_PRECISION(15)
};

uint32_t trace_run_room(uint32_t rank_count)
{
    return MIN(MAX(STEP_RUNS / rank_count, MIN_RANK_RUNS), MAX_RANK_RUNS);
}

struct writer {
    FILE *file;
    json_int_t process, threads; /* the latter is the last ID so far */
    bool has_events;
};

static void event_write(struct writer *writer, json_t *event)
{
    fputs(writer->has_events ? ",\n" : "\n", writer->file);
    json_dumpf(allocated(event), writer->file, JSON_FLAGS);
    json_decref(event);
    writer->has_events = true;
}

static void name_write(struct writer *writer, const char *kind, json_int_t thread, const char *name)
{
    event_write(writer,
                json_pack("{ss ss sI sI s{so}}", "name", kind, "ph", "M", "pid", writer->process,
                          "tid", thread, "args", "name", json_plain(name)));
}

static void run_write(struct writer *writer, json_int_t thread, const struct profile_run *run,
                      const char *comm)
{
    static const char *const outcomes[RUN_OUTCOMES] = {
        [RUN_FAILED] = "failed", [RUN_UNFINISHED] = "unfinished"
    };

    event_write(writer, json_pack("{ss ss sI sI sf sf s{ss sI so* ss*}}", "name",
                                  collective_name(run->collective), "ph", "X", "pid",
                                  writer->process, "tid", thread, "ts", (double)run->began_ns / 1e3,
                                  "dur", (double)(run->ended_ns - run->began_ns) / 1e3, "args",
                                  "communicator", comm, "bytes", json_count(run->bytes),
                                  run->collective >= COLLECTIVE_SEND ? "peer" : "root",
                                  run->peer < 0 ? NULL : json_integer(run->peer), "outcome",
                                  outcomes[run->outcome]));
}

static void thread_add(struct writer *writer, uint32_t rank, uint32_t index)
{
    char name[48];

    snprintf(name, sizeof(name), index ? "rank %u, overlapping" : "rank %u", rank);
    name_write(writer, "thread_name", ++writer->threads, name);
}

/* Each run goes to the rank's first thread that is free. */
static void rank_write(struct writer *writer, uint32_t rank, const struct profile_run *runs,
                       uint32_t count, const struct profile_comm *comms)
{
    uint64_t *free_at_ns = allocate((count + 1) * sizeof(*free_at_ns));
    json_int_t first_thread = writer->threads + 1;
    uint32_t thread_count = 0;

    thread_add(writer, rank, thread_count++);
    for (const struct profile_run *run = runs; run < runs + count; run++) {
        uint32_t thread = 0;

        while (free_at_ns[thread] > run->began_ns)
            thread++;
        if (thread == thread_count)
            thread_add(writer, rank, thread_count++);
        free_at_ns[thread] = run->ended_ns + GAP_NS;
        run_write(writer, first_thread + thread, run, comms[run->comm].name);
    }
    free(free_at_ns);
}

void trace_write(const struct step_table *table, struct node_report *const *reports, FILE *file)
{
    struct writer writer = { file, .threads = table->node_count };
    uint64_t dropped = 0, clock_error_ns = 0;
    int missing = 0;

    fputs("{\"traceEvents\":[", file);
    for (uint32_t node = 0; node < table->node_count; node++) {
        const struct node_report *report = reports[node];
        const struct table_node *place = &table_nodes(table)[node];

        missing += !report;
        if (!report)
            continue;
        const struct profile_run *runs = report_runs(report);

        writer.process = node + 1;
        name_write(&writer, "process_name", writer.process, place->name);
        clock_error_ns = MAX(clock_error_ns, report->clock_error_ns);
        for (uint32_t local = 0; local < report->rank_count; local++) {
            const struct rank_report *rank = &report_ranks(report)[local];

            rank_write(&writer, table_order(table)[place->first + local], runs, rank->run_count,
                       report_comms(report));
            runs += rank->run_count;
            dropped += rank->calls - rank->run_count;
        }
    }
    json_t *facts =
        allocated(json_pack("{sI si sf}", "dropped_calls", json_count(dropped), "missing_nodes",
                            missing, "clock_error_seconds", (double)clock_error_ns / 1e9));

    fputs("\n],\n\"otherData\":", file);
    json_dumpf(facts, file, JSON_FLAGS);
    fputs("}\n", file);
    json_decref(facts);
}
