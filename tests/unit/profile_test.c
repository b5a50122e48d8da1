/* The profile's bins and lists, the step's clock, and the evidence for a slowest rank, on made-up
 * steps that run in no time. */
#include <math.h>
#include <stdlib.h>

#include "launch/agent/profile/slowest.h"
#include "launch/agent/profile/summary.h"
#include "step_fixture.h"
#include "table_fixture.h"

enum {
    MS = 1000000,
    RUNS = 200
};

void fatal(const char *action)
{
    fail_msg("cannot %s", action);
    abort();
}

static const struct clock_reading same_clock[2];

static struct pages pages_make(uint32_t count)
{
    return (struct pages){ allocate(count * profile_page_bytes(0)), count, 0 };
}

/* Steps of work and then a barrier. */
struct story {
    int ranks, steps;
    double work_ms;
    double noise_ms; /* the mean of an exponential delay, and one in 50 is 20 times that */
    int first_slow, slow_count;
    double factor; /* of their work */
    int late_step; /* in which rank 1 is late */
    double late_ms;
};

static int slowest_in(struct story story, unsigned short seed)
{
    struct pages pages = pages_make(story.ranks);
    unsigned short dice[3] = { seed, 7, seed };
    const struct rank_report **ranks = allocate(story.ranks * sizeof(*ranks));
    double *arrivals = allocate(story.ranks * sizeof(*arrivals));
    double now_ms = 60000 * erand48(dice);

    for (int step = 0; step < story.steps; step++) {
        double end_ms = 0;

        for (int rank = 0; rank < story.ranks; rank++) {
            bool is_slow = rank >= story.first_slow && rank < story.first_slow + story.slow_count;
            double noise_ms = -log(1 - erand48(dice)) * story.noise_ms;

            arrivals[rank] = now_ms + story.work_ms * (is_slow ? story.factor : 1) +
                             noise_ms * (erand48(dice) < 0.02 ? 20 : 1) +
                             (rank == 1 && step == story.late_step ? story.late_ms : 0);
            end_ms = fmax(end_ms, arrivals[rank] + 0.1);
        }
        for (int rank = 0; rank < story.ranks; rank++) {
            struct profile_waits *waits = &page_at(&pages, rank)->waits;

            profile_waits_note_call(waits, (uint64_t)(arrivals[rank] * MS));
            profile_waits_add(waits, (uint64_t)(arrivals[rank] * MS), (uint64_t)(end_ms * MS));
        }
        now_ms = end_ms;
    }
    struct node_report *report = report_make(&pages, same_clock, (uint64_t)(now_ms * MS));

    for (int rank = 0; rank < story.ranks; rank++)
        ranks[rank] = &report_ranks(report)[rank];
    int slowest = slowest_find(ranks, story.ranks).rank;

    free(report);
    free(arrivals);
    free(ranks);
    free(pages.memory);
    return slowest;
}

/* How many runs name a slow rank. Hardly any may name another. */
static int runs_that_name(struct story story, int runs)
{
    int right = 0, wrong = 0;

    for (int seed = 1; seed <= runs; seed++) {
        int named = slowest_in(story, (unsigned short)seed);
        bool is_right = named >= story.first_slow && named < story.first_slow + story.slow_count;

        right += is_right;
        wrong += named >= 0 && !is_right;
    }
    assert_in_range(wrong, 0, runs / 200);
    return right;
}

static void a_tenth_more_work_is_found(void **state)
{
    (void)state;
    assert_in_range(runs_that_name((struct story){ 8, 40, 50, 1.5, 5, 1, .factor = 1.1 }, RUNS),
                    196, RUNS);
    assert_in_range(runs_that_name((struct story){ 2, 60, 50, 1, 0, 1, .factor = 1.1 }, RUNS), 190,
                    RUNS);
    assert_int_equal(runs_that_name((struct story){ 8, 20000, 0.5, 0.05, 3, 1, .factor = 1.1 }, 5),
                     5);
}

static void one_of_a_slow_nodes_ranks_is_named(void **state)
{
    (void)state;
    assert_int_equal(runs_that_name((struct story){ 512, 200, 50, 0.05, 64, 8, .factor = 1.1 }, 3),
                     3);
}

static void noise_names_nobody(void **state)
{
    (void)state;
    for (int ranks = 2; ranks <= 8; ranks *= 2)
        for (int steps = 3; steps < 300; steps *= 4)
            runs_that_name((struct story){ ranks, steps, 10, .noise_ms = 5 }, RUNS);
}

static void one_delay_or_a_trifle_names_nobody(void **state)
{
    (void)state;
    for (int step = 0; step < 40; step += 13)
        runs_that_name((struct story){ 8, 40, 20, 0.5, .late_step = step, .late_ms = 900 }, 20);
    assert_int_equal(runs_that_name((struct story){ 8, 200, 50, 0.01, 5, 1, .factor = 1.02 }, 20),
                     0);
}

static void bins_keep_all_time_as_they_widen(void **state)
{
    struct profile_waits waits = { 0 };
    uint64_t sum = 0;

    (void)state;
    profile_waits_add(&waits, 3ULL << 20, 4ULL << 20);
    profile_waits_note_call(&waits, 4ULL << 20);
    profile_waits_add(&waits, (1ULL << 36) + 5, 1ULL << 37);
    for (int i = 0; i < PROFILE_BINS; i++)
        sum += waits.ns[i];
    assert_int_equal(sum, (1ULL << 20) + (1ULL << 36) - 5);
    assert_int_equal(waits.total_ns, sum);
    assert_int_equal(waits.shift, 31);
    assert_true(waits.ns[0] == 1ULL << 20 && waits.has_call[0] && waits.ns[33] == 1ULL << 31);
}

static void a_drifting_clock_is_followed_between_its_readings(void **state)
{
    const int64_t hour = 3600000LL * MS;
    const struct clock_reading clock[] = { { 5 * hour, 1000, 1 },
                                           { 6 * hour, 1000 + hour + 8000, 1 } };

    (void)state;
    assert_int_equal(step_time_of(clock, 5 * hour + hour / 4), 1000 + hour / 4 + 2000);
    assert_int_equal(step_time_of(clock, 5 * hour - 400), 600);
    assert_int_equal(step_time_of(clock, 7 * hour), 1000 + 2 * hour + 8000);
    assert_int_equal(step_time_of(clock, hour), 0);
}

static void no_call_is_lost_among_many_communicators(void **state)
{
    struct step_table *table = table_make(2, 1);
    struct pages pages = pages_make(1);
    struct profile_page *page = page_at(&pages, 0);
    json_int_t calls = 0;
    size_t index;
    json_t *row;

    (void)state;
    for (int i = 0; i < 3 * PROFILE_COMMS; i++) {
        char name[32];

        snprintf(name, sizeof(name), "color %d", i);
        page->comms[profile_comm_find(page->comms, &page->comm_count, PROFILE_COMMS, name, 2, 1)]
            .calls[0]
            .count++;
    }
    struct node_report *reports[] = { report_make(&pages, same_clock, 0), NULL };
    json_t *summary = summary_make(table, reports, 1, false);

    json_array_foreach (json_object_get(summary, "calls"), index, row)
        calls += json_integer_value(json_object_get(row, "count"));
    assert_int_equal(index, PROFILE_COMMS);
    assert_int_equal(calls, 3 * PROFILE_COMMS);
    assert_true(json_is_null(
        json_object_get(json_array_get(json_object_get(summary, "ranks"), 1), "wait_seconds")));
    json_decref(summary);
    free(reports[0]);
    free(pages.memory);
    free(table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tenth_more_work_is_found),
        cmocka_unit_test(one_of_a_slow_nodes_ranks_is_named),
        cmocka_unit_test(noise_names_nobody),
        cmocka_unit_test(one_delay_or_a_trifle_names_nobody),
        cmocka_unit_test(bins_keep_all_time_as_they_widen),
        cmocka_unit_test(a_drifting_clock_is_followed_between_its_readings),
        cmocka_unit_test(no_call_is_lost_among_many_communicators),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
