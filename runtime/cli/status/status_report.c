/* Builds the report of `gcoll status` from the nodes' snapshots: groups each step's ranks by the
 * call that they are in, and finds the ranks that each call is waiting for. */
#include <stdlib.h>

#include "cli/stacks/stacks.h"
#include "cli/status/status.h"
#include "proto/activity.h"
#include "util/ranges.h"

struct step {
    uint32_t size;
    json_t **ranks;  /* NULL where a node has not answered */
    json_t *by_comm; /* by communicator: the ranks that publish counters for it */
};

static void rank_add(struct step *step, json_t *rank, json_t *node)
{
    json_int_t number = json_number_at(rank, "rank");
    const char *comm;
    json_t *unused;

    if (number < 0 || number >= step->size)
        return;
    json_object_set(rank, "node", node);
    step->ranks[number] = rank;
    json_object_foreach (json_object_get(rank, "started"), comm, unused)
        json_array_append_new(json_array_at(step->by_comm, comm), json_integer(number));
}

static json_t *rank_summary(const struct step *step, uint32_t number)
{
    const json_t *rank = step->ranks[number];

    return json_pack("{s:i, s:O?, s:O?, s:s}", "rank", number, "node",
                     json_object_get(rank, "node"), "pid", json_object_get(rank, "pid"), "state",
                     rank ? json_text_at(rank, "state") : "no answer");
}

static json_t *call_summary(const json_t *call)
{
    bool paired = json_number_at(call, "place") == 0;

    if (!json_is_object(call))
        return json_null();
    return json_pack("{s:s, s:s, s:I, s:O?}", "communicator", json_text_at(call, "communicator"),
                     "call", json_text_at(call, "call"), paired ? "tag" : "number",
                     json_number_at(call, "number"), "seconds", json_object_get(call, "seconds"));
}

/* The search for the ranks that hold up the call that `waiter` is in. */
struct search {
    const struct step *step;
    const json_t *waiter, *call;
    json_t *missing; /* by rank, as text */
};

static bool rank_holds_up(const struct search *search, const json_t *rank)
{
    const json_t *started =
        json_object_get(json_object_get(rank, "started"), json_text_at(search->call, "comm"));
    json_int_t lead = json_number_at(rank, "programs") - json_number_at(search->waiter, "programs");

    if (!rank || lead != 0)
        return lead < 0 || !rank;
    if (!started)
        return json_is_true(json_object_get(rank, "whole"));
    return count_is_behind((uint32_t)json_integer_value(started),
                           (uint32_t)json_number_at(search->call, "place")) ||
           word_is(word_of(json_text_at(rank, "state")), "stopped");
}

static void missing_add(struct search *search, uint32_t number)
{
    char key[16];

    snprintf(key, sizeof(key), "%u", number);
    json_object_set_new(search->missing, key, rank_summary(search->step, number));
}

static void member_examine(uint32_t number, void *context)
{
    struct search *search = context;

    if (rank_holds_up(search, search->step->ranks[number]))
        missing_add(search, number);
}

/* All ranks have started the call, so an awaited rank that has left it saw the call differently. */
static void leavers_add(struct search *search, const json_t *waiters)
{
    const struct step *step = search->step;
    const json_t *each;
    size_t i;

    json_array_foreach (waiters, i, each) {
        const json_t *call = json_object_get(step->ranks[json_integer_value(each)], "call");
        json_int_t awaited = json_number_at(call, "awaited");

        if (!json_object_get(call, "awaited") || awaited < 0 || awaited >= step->size)
            continue;
        const json_t *theirs = json_object_get(step->ranks[awaited], "call");

        if (!json_equal(json_object_get(theirs, "comm"), json_object_get(call, "comm")) ||
            !json_equal(json_object_get(theirs, "place"), json_object_get(call, "place")))
            missing_add(search, (uint32_t)awaited);
    }
}

/* The ranks that a call waits for; for a send or receive, its peer. `waiter` is one of
 * `waiters`. */
static json_t *missing_find(const struct step *step, const json_t *waiter, const json_t *waiters)
{
    const json_t *call = json_object_get(waiter, "call");
    struct search search = { step, waiter, call, json_object() };
    json_int_t awaited = json_number_at(call, "awaited");
    json_t *missing = json_array(), *each;
    const char *key;
    size_t i;

    if (json_number_at(call, "place") != 0) {
        rank_list_each(json_text_at(call, "members"), step->size, member_examine, &search);
        json_array_foreach (json_object_get(step->by_comm, json_text_at(call, "comm")), i, each)
            member_examine((uint32_t)json_integer_value(each), &search);
        if (json_object_size(search.missing) == 0)
            leavers_add(&search, waiters);
    } else if (awaited >= 0 && awaited < step->size) {
        missing_add(&search, (uint32_t)awaited);
    }
    json_object_foreach (search.missing, key, each)
        json_array_append(missing, each);
    json_decref(search.missing);
    return missing;
}

static double seconds_of(const json_t *rank)
{
    return json_real_value(json_object_get(json_object_get(rank, "call"), "seconds"));
}

/* Ranks with equal keys are in one call, so ranks that disagree are listed apart. */
static void call_key(const json_t *rank, struct error *key)
{
    const json_t *call = json_object_get(rank, "call");
    json_int_t place = json_number_at(call, "place");

    error_format(key, "%lld %s %lld %lld %s", json_number_at(rank, "programs"),
                 json_text_at(call, "comm"), json_number_at(call, "number"),
                 place ? place : -1 - json_number_at(call, "awaited"), json_text_at(call, "call"));
}

static json_t *calls_summary(const struct step *step)
{
    json_t *groups = json_object(), *calls = json_array(), *members, *each;
    struct error text;
    const char *key;
    size_t i;

    for (uint32_t number = 0; number < step->size; number++) {
        if (!json_is_object(json_object_get(step->ranks[number], "call")))
            continue;
        call_key(step->ranks[number], &text);
        json_array_append_new(json_array_at(groups, text.text), json_integer(number));
    }
    json_object_foreach (groups, key, members) {
        const json_t *longest = NULL;

        json_array_foreach (members, i, each)
            if (!longest || seconds_of(step->ranks[json_integer_value(each)]) > seconds_of(longest))
                longest = step->ranks[json_integer_value(each)];
        json_t *call = call_summary(json_object_get(longest, "call"));

        json_object_set(call, "ranks", members);
        json_object_set_new(call, "missing", missing_find(step, longest, members));
        json_array_append_new(calls, call);
    }
    json_decref(groups);
    return calls;
}

static json_t *step_summary(const json_t *nodes)
{
    const json_t *first = json_array_get(nodes, 0);
    struct step step = { (uint32_t)json_number_at(first, "size") % (MAX_RANKS + 1), NULL,
                         json_object() };
    bool in_slurm = json_number_at(first, "job") != 0;
    json_t *ranks = json_array(), *node, *rank;
    size_t i, j;

    if (!(step.ranks = calloc(step.size + 1, sizeof(*step.ranks))))
        cli_fail(EXIT_FAILURE, "out of memory");
    json_array_foreach (nodes, i, node)
        json_array_foreach (json_object_get(node, "ranks"), j, rank)
            rank_add(&step, rank, json_object_get(node, "node"));
    for (uint32_t number = 0; number < step.size; number++) {
        rank = rank_summary(&step, number);
        json_object_set_new(rank, "in", call_summary(json_object_get(step.ranks[number], "call")));
        json_array_append_new(ranks, rank);
    }
    json_t *summary =
        json_pack("{s:O?, s:O?, s:o, s:o}", "job", in_slurm ? json_object_get(first, "job") : NULL,
                  "step", in_slurm ? json_object_get(first, "step") : NULL, "calls",
                  calls_summary(&step), "ranks", ranks);

    stacks_report(nodes, summary);
    json_decref(step.by_comm);
    free(step.ranks);
    return summary;
}

json_t *status_report(const json_t *snapshots)
{
    json_t *by_step = json_object(), *steps = json_array(), *each;
    struct error text;
    const char *key;
    size_t i;

    json_array_foreach (snapshots, i, each) {
        error_format(&text, "%lld.%lld %lld", json_number_at(each, "job"),
                     json_number_at(each, "step"), json_number_at(each, "agent"));
        json_array_append(json_array_at(by_step, text.text), each);
    }
    json_object_foreach (by_step, key, each)
        json_array_append_new(steps, step_summary(each));
    json_decref(by_step);
    return json_pack("{s:o}", "steps", steps);
}
