/* Another node's report, or a rank's damaged profile page, through to the profile and the trace. */
#include <sys/param.h>

#include "launch/agent/profile/summary.h"
#include "launch/agent/profile/trace.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/table_fixture.h"

enum {
    RANKS = 2,
    RUN_ROOM = 4,
    /* The fields of a page, and its first communicator. */
    PAGE_START = offsetof(struct profile_page, comms) + sizeof(struct profile_comm)
};

static const struct clock_reading same_clock[2];

static struct pages pages_make(void)
{
    struct pages pages = { allocate(RANKS * profile_page_bytes(RUN_ROOM)), RANKS, RUN_ROOM };

    for (uint64_t local = 0; local < RANKS; local++) {
        struct profile_page *page = page_at(&pages, local);

        profile_comm_find(page->comms, &page->comm_count, PROFILE_COMMS, "world", 4, 2);
        page->comms[0].calls[3] = (struct profile_calls){ 30, 240, 5000, 0 };
        for (uint64_t ns = 1 << 22; page->run_count < 30; ns += 1 << 22) {
            page->runs[page->run_count++ % RUN_ROOM] =
                (struct profile_run){ ns, ns + 90, 8, -1, 0, 3, RUN_SUCCEEDED };
            profile_waits_note_call(&page->waits, ns);
            profile_waits_add(&page->waits, ns, ns + 90 + (local << 20));
        }
    }
    return pages;
}

void fuzz_seeds(void)
{
    struct pages pages = pages_make();
    struct node_report *report = report_make(&pages, same_clock, 0);

    seed_append(report, report_bytes(RANKS, report->comm_count, report->run_count));
    seed_end();
    seed_append(pages.memory, PAGE_START);
    seed_end();
    free(report);
    free(pages.memory);
}

static void outputs_check(struct node_report *report)
{
    struct step_table *table = table_make(2, RANKS);
    struct node_report *reports[] = { report, report };
    json_t *summary = summary_make(table, reports, 1, true);
    struct bytes text;
    FILE *file = allocated(bytes_open(&text));

    summary_print(summary, file);
    fclose(file);
    for (const char *c = text.data; *c; c++)
        assert(*c == '\n' || (*c >= ' ' && *c <= '~'));
    free(text.data);
    file = allocated(bytes_open(&text));
    trace_write(table, reports, file);
    fclose(file);
    json_decref(allocated(json_loads(text.data, 0, NULL)));
    free(text.data);
    json_decref(summary);
    free(table);
}

bool fuzz_input(void *data, size_t size)
{
    struct pages pages = pages_make();

    memcpy(pages.memory, data, MIN(size, PAGE_START));
    page_settle(&pages, 0, 1 << 30);
    struct node_report *own = report_make(&pages, same_clock, 1 << 30);

    assert(report_check(own, report_bytes(RANKS, own->comm_count, own->run_count), RANKS));
    outputs_check(own);
    free(own);
    free(pages.memory);
    if (!report_check(data, size, RANKS))
        return false;
    outputs_check(data);
    return true;
}
