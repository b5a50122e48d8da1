/* Prints the report of `gcoll status` as text. A step may have many thousand ranks, so they are
 * listed in groups; --json has each one. */
#include "cli/stacks/stacks.h"
#include "cli/status/status.h"
#include "plan/report.h"

enum {
    MAX_MISSING_LISTED = 16
};

static void row_begin(const json_t *numbers, FILE *stream)
{
    fputs("  ", stream);
    ranks_print_counted(numbers, stream);
    fputs(": ", stream);
}

static void call_name_print(const json_t *call, FILE *stream)
{
    bool paired = json_object_get(call, "tag");

    fprintf(stream, "in %s, %s %lld on '%s'", json_text_at(call, "call"), paired ? "tag" : "number",
            json_number_at(call, paired ? "tag" : "number"), json_text_at(call, "communicator"));
}

static void missing_print(const json_t *rank, FILE *stream)
{
    fprintf(stream, "    missing: rank %lld", json_number_at(rank, "rank"));
    if (json_number_at(rank, "pid"))
        fprintf(stream, " on %s, pid %lld", json_text_at(rank, "node"),
                json_number_at(rank, "pid"));
    fprintf(stream, ": %s", json_text_at(rank, "state"));
    if (json_is_object(json_object_get(rank, "in"))) {
        fputs(", ", stream);
        call_name_print(json_object_get(rank, "in"), stream);
    }
    fputc('\n', stream);
}

static void call_print(const json_t *call, const json_t *ranks, FILE *stream)
{
    const json_t *missing = json_object_get(call, "missing"),
                 *seconds = json_object_get(call, "seconds");
    size_t count = json_array_size(missing);

    row_begin(json_object_get(call, "ranks"), stream);
    call_name_print(call, stream);
    if (json_is_real(seconds))
        fprintf(stream, ", for %.1f s", json_real_value(seconds));
    fputc('\n', stream);
    for (size_t i = 0; i < count && i < MAX_MISSING_LISTED; i++)
        missing_print(json_array_get(ranks, json_number_at(json_array_get(missing, i), "rank")),
                      stream);
    if (count > MAX_MISSING_LISTED)
        fprintf(stream, "    and %zu more\n", count - MAX_MISSING_LISTED);
}

static void others_print(const json_t *ranks, FILE *stream)
{
    json_t *by_state = json_object(), *each;
    const char *state;
    size_t i;

    json_array_foreach (ranks, i, each) {
        if (!json_is_object(json_object_get(each, "in")))
            json_array_append(json_array_at(by_state, json_text_at(each, "state")),
                              json_object_get(each, "rank"));
    }
    json_object_foreach (by_state, state, each) {
        row_begin(each, stream);
        fprintf(stream, "%s%s\n", state,
                word_is(word_of(state), "running") ? ", in no gcoll call"
                : word_is(word_of(state), "no answer")
                    ? "; their node is done, or its agent is dead or stopped"
                    : "");
    }
    json_decref(by_state);
}

void status_print(const json_t *report, FILE *stream)
{
    json_t *step, *call;
    size_t i, j;

    json_array_foreach (json_object_get(report, "steps"), i, step) {
        const json_t *ranks = json_object_get(step, "ranks");

        if (json_number_at(step, "job"))
            fprintf(stream, "step %lld.%lld", json_number_at(step, "job"),
                    json_number_at(step, "step"));
        else
            fputs("gcoll run", stream);
        fprintf(stream, ", of size %zu\n", json_array_size(ranks));
        json_array_foreach (json_object_get(step, "calls"), j, call)
            call_print(call, ranks, stream);
        others_print(ranks, stream);
        stacks_print(step, stream);
    }
}
