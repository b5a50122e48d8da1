/* Makes a node's report from its ranks' profile pages, and checks the reports of other nodes. */
#include "launch/agent/profile/node_report.h"

#include <stdlib.h>
#include <sys/param.h>

#include "util/text.h"

uint64_t step_time_of(const struct clock_reading clock[2], uint64_t own_ns)
{
    double span_ns = (double)clock[1].own_ns - (double)clock[0].own_ns;
    double since_ns = (double)(int64_t)(own_ns - (uint64_t)clock[0].own_ns);
    double drift_ns = (double)clock[1].step_ns - (double)clock[0].step_ns - span_ns;
    /* Beyond the readings, their errors would be magnified. */
    double part = span_ns > 0 ? MIN(MAX(since_ns / span_ns, 0), 1) : 0;
    double step_ns = (double)clock[0].step_ns + since_ns + part * drift_ns;

    return (uint64_t)MIN(MAX(step_ns, 0), 0x1p62);
}

static bool bins_are_sound(uint32_t shift, uint64_t first_bin)
{
    return shift >= PROFILE_MIN_SHIFT && shift <= PROFILE_MAX_SHIFT &&
           first_bin <= (uint64_t)INT64_MAX >> shift;
}

/* A copy, which includes the wait that goes on. */
static struct profile_waits waits_until(const struct profile_page *page, uint64_t now_ns)
{
    uint64_t since_ns = page->waiting_since_ns;
    struct profile_waits waits = page->waits;

    if (!bins_are_sound(waits.shift, waits.first_bin))
        waits = (struct profile_waits){ 0 };
    if (since_ns)
        profile_waits_add(&waits, profile_step_time(page, since_ns),
                          profile_step_time(page, now_ns));
    return waits;
}

static void run_settle(struct profile_run *run, uint64_t now_ns)
{
    if (run->outcome == RUN_GOES_ON || run->outcome >= RUN_OUTCOMES) {
        run->outcome = RUN_UNFINISHED;
        run->ended_ns = now_ns;
    }
}

void page_settle(const struct pages *pages, uint32_t local, uint64_t now_ns)
{
    struct profile_page *page = page_at(pages, local);

    page->waits = waits_until(page, now_ns);
    page->waiting_since_ns = 0;
    for (uint32_t i = 0; i < pages->run_room && i < page->run_count; i++)
        run_settle(&page->runs[i], now_ns);
}

static void waits_report(struct rank_report *rank, const struct profile_waits *waits)
{
    rank->wait_ns = waits->total_ns;
    rank->first_bin = waits->first_bin;
    rank->shift = waits->shift;
    for (int i = 0; i < PROFILE_BINS; i++) {
        double share = (double)waits->ns[i] / (double)(UINT64_C(1) << waits->shift);

        rank->waits[i] = (uint16_t)(MIN(share, 1) * WHOLE_BIN);
        rank->has_call[i] = waits->shift && waits->has_call[i];
    }
}

/* Adds the page's communicators to the node's, and gives the place of each. Returns their number.
 */
static uint32_t comms_add(struct node_report *report, const struct profile_page *page,
                          uint16_t places[PROFILE_COMMS])
{
    uint32_t count = page->comm_count;

    count = MIN(count, PROFILE_COMMS);
    for (uint32_t i = 0; i < count; i++) {
        struct profile_comm own = page->comms[i];

        text_make_plain(own.name, sizeof(own.name));
        places[i] = (uint16_t)profile_comm_find(report_comms(report), &report->comm_count,
                                                REPORT_COMMS, own.name, own.size, own.nodes);
        for (int kind = 0; kind < PROFILE_CALL_KINDS; kind++) {
            struct profile_calls *sum = &report_comms(report)[places[i]].calls[kind];

            sum->count += own.calls[kind].count;
            sum->bytes += own.calls[kind].bytes;
            sum->ns += own.calls[kind].ns;
            sum->callers += own.calls[kind].count > 0;
        }
    }
    return count;
}

struct node_report *report_make(const struct pages *pages, const struct clock_reading clock[2],
                                uint64_t now_ns)
{
    size_t most_runs = (size_t)pages->count * pages->run_room;
    struct node_report *report =
        allocate(report_bytes(pages->count, pages->count ? REPORT_COMMS : 0, most_runs));

    report->rank_count = pages->count;
    report->clock_error_ns = MAX(clock[0].error_ns, clock[1].error_ns);
    if (!pages->count)
        return report;
    /* They move down once the communicators are counted. */
    struct profile_run *runs = (struct profile_run *)(report_comms(report) + REPORT_COMMS);

    for (uint32_t local = 0; local < pages->count; local++) {
        const struct profile_page *page = page_at(pages, local);
        struct rank_report *rank = &report_ranks(report)[local];
        struct profile_waits waits = waits_until(page, now_ns);
        uint16_t places[PROFILE_COMMS];

        rank->calls = page->run_count;
        uint32_t comm_count = comms_add(report, page, places);

        waits_report(rank, &waits);
        for (int i = 0; i < 2 * (CALL_OTHER + 1); i++)
            report->mpi[i % 2][i / 2] += page->mpi.counts[i % 2][i / 2];
        for (uint64_t n = rank->calls - MIN(rank->calls, pages->run_room); n < rank->calls; n++) {
            struct profile_run run = page->runs[n % pages->run_room];

            if (run.comm >= comm_count || run.collective >= PROFILE_CALL_KINDS)
                continue;
            run_settle(&run, now_ns);
            run.comm = places[run.comm];
            run.began_ns = step_time_of(clock, run.began_ns);
            run.ended_ns = MAX(step_time_of(clock, run.ended_ns), run.began_ns);
            runs[report->run_count++] = run;
            rank->run_count++;
        }
    }
    memmove(report_runs(report), runs, report->run_count * sizeof(*runs));
    return allocated(
        realloc(report, report_bytes(pages->count, report->comm_count, report->run_count)));
}

bool report_check(void *data, size_t bytes, uint32_t ranks)
{
    const struct node_report *report = data;
    uint64_t run_count = 0;

    if (bytes < sizeof(*report) || (report->rank_count && report->rank_count != ranks) ||
        report->comm_count > REPORT_COMMS ||
        bytes != report_bytes(report->rank_count, report->comm_count, report->run_count))
        return false;
    for (uint32_t i = 0; i < report->rank_count; i++) {
        const struct rank_report *rank = &report_ranks(report)[i];

        if (rank->shift && !bins_are_sound(rank->shift, rank->first_bin))
            return false;
        run_count += rank->run_count;
    }
    for (uint32_t i = 0; i < report->comm_count; i++)
        text_make_plain(report_comms(report)[i].name, PROFILE_NAME_BYTES);
    for (uint32_t i = 0; i < report->run_count; i++) {
        const struct profile_run *run = &report_runs(report)[i];

        if (run->comm >= report->comm_count || run->collective >= PROFILE_CALL_KINDS ||
            run->outcome == RUN_GOES_ON || run->outcome >= RUN_OUTCOMES ||
            run->ended_ns < run->began_ns)
            return false;
    }
    return run_count == report->run_count;
}
