/* Prints the step's profile as one screen of text. */
#include <stdlib.h>
#include <sys/param.h>

#include "launch/agent/profile/summary.h"
#include "plan/json_at.h"

enum {
    CALL_ROWS = 12,
    RAIL_ROWS = 8,
    FAULT_ROWS = 4,
    NAME_COLUMNS = 32
};

static double real_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

struct cell {
    char text[32];
};

static struct cell bytes_cell(double bytes)
{
    static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
    struct cell cell;
    int unit = 0;

    for (; bytes >= 1024 && unit < 6; unit++)
        bytes /= 1024;
    snprintf(cell.text, sizeof(cell.text), "%.*f %s", unit > 0, bytes, units[unit]);
    return cell;
}

static void rest_mention(const json_t *list, size_t shown, FILE *file)
{
    if (json_array_size(list) > shown)
        fprintf(file, "and %zu more, which --gcoll-profile=FILE lists\n",
                json_array_size(list) - shown);
}

static void calls_print(const json_t *calls, FILE *file)
{
    size_t count = MIN(json_array_size(calls), CALL_ROWS), width = strlen("communicator");

    if (count == 0) {
        fputs("no call of gcoll's was completed; the calls of NCCL, Gloo and MPI are not seen\n",
              file);
        return;
    }
    for (size_t i = 0; i < count; i++)
        width = MAX(width,
                    strnlen(json_text_at(json_array_get(calls, i), "communicator"), NAME_COLUMNS));
    fprintf(file, "%-*s %6s  %-14s %9s %10s %9s %9s\n", (int)width, "communicator", "size", "call",
            "count", "bytes", "seconds", "line rate");
    for (size_t i = 0; i < count; i++) {
        const json_t *row = json_array_get(calls, i);
        const char *name = json_text_at(row, "communicator");
        /* A derived communicator's name differs at its end. */
        bool is_cut = strlen(name) > width;
        struct cell share = { "-" };

        if (json_is_real(json_object_get(row, "line_rate_share")))
            snprintf(share.text, sizeof(share.text), "%.1f%%",
                     100 * real_at(row, "line_rate_share"));
        fprintf(file, "%s%-*s %6lld  %-14s %9lld %10s %9.3f %9s\n", is_cut ? "..." : "",
                is_cut ? 0 : (int)width, is_cut ? name + strlen(name) - width + 3 : name,
                json_number_at(row, "size"), json_text_at(row, "call"),
                json_number_at(row, "count"), bytes_cell(real_at(row, "bytes")).text,
                real_at(row, "seconds"), share.text);
    }
    rest_mention(calls, count, file);
}

static void rails_print(const json_t *rails, FILE *file)
{
    if (json_array_size(rails) > 0)
        fprintf(file, "%-12s %-12s %10s %8s %15s\n", "rail", "transport", "sent", "failures",
                "retransmissions");
    for (size_t i = 0; i < MIN(json_array_size(rails), RAIL_ROWS); i++) {
        const json_t *rail = json_array_get(rails, i);
        const char *worst = json_text_at(rail, "most_retransmissions");
        struct cell count = { "-" };

        if (json_is_integer(json_object_get(rail, "retransmissions")))
            snprintf(count.text, sizeof(count.text), "%lld",
                     json_number_at(rail, "retransmissions"));
        fprintf(file, "%-12s %-12s %10s %8lld %15s%s%s\n", json_text_at(rail, "interface"),
                json_text_at(rail, "transport"), bytes_cell(real_at(rail, "bytes")).text,
                json_number_at(rail, "failures"), count.text, *worst ? ", most by " : "", worst);
    }
    rest_mention(rails, RAIL_ROWS, file);
}

static int wait_compare(const void *first, const void *second)
{
    double a = real_at(*(json_t *const *)first, "wait_seconds");
    double b = real_at(*(json_t *const *)second, "wait_seconds");

    return (a > b) - (a < b);
}

static void wait_print(const json_t *rank, FILE *file)
{
    fprintf(file, "%.3f s (rank %lld on %s)", real_at(rank, "wait_seconds"),
            json_number_at(rank, "rank"), json_text_at(rank, "node"));
}

static void ranks_print(const json_t *ranks, FILE *file)
{
    json_t **callers = allocate(json_array_size(ranks) * sizeof(*callers)), *rank;
    size_t index, count = 0, running = 0, missing = 0;

    json_array_foreach (ranks, index, rank) {
        running += json_is_true(json_object_get(rank, "running"));
        missing += json_is_null(json_object_get(rank, "running"));
        if (json_number_at(rank, "calls") > 0)
            callers[count++] = rank;
    }
    qsort(callers, count, sizeof(*callers), wait_compare);
    if (count > 1) {
        fputs("waited: least ", file);
        wait_print(callers[0], file);
        fprintf(file, ", median %.3f s, most ", real_at(callers[count / 2], "wait_seconds"));
        wait_print(callers[count - 1], file);
        fputc('\n', file);
    }
    if (running || missing)
        fprintf(file,
                "incomplete: ranks that still ran: %zu; ranks whose node did not report: %zu\n",
                running, missing);
    free(callers);
}

static void slowest_print(const json_t *slowest, FILE *file)
{
    if (json_is_null(slowest))
        fputs("slowest: no evidence against any rank\n", file);
    else
        fprintf(file,
                "slowest: rank %lld on %s, last in %lld of %lld intervals; the others lost %.3f s "
                "to it, %.0f%% of their time\n",
                json_number_at(slowest, "rank"), json_text_at(slowest, "node"),
                json_number_at(slowest, "last_in"), json_number_at(slowest, "intervals"),
                real_at(slowest, "lost_seconds"), 100 * real_at(slowest, "lost_share"));
}

static void mpi_row_print(const char *name, const json_t *counts, FILE *file)
{
    fprintf(file, "%-20s %14lld %14lld\n", name, json_number_at(counts, "taken"),
            json_number_at(counts, "left"));
}

static void mpi_print(const json_t *mpi, FILE *file)
{
    const char *name;
    json_t *counts;

    fprintf(file, "%-20s %14s %14s\n", "MPI, over all ranks", "taken by gcoll", "left to MPI");
    json_object_foreach (json_object_get(mpi, "collectives"), name, counts)
        mpi_row_print(name, counts, file);
    mpi_row_print("all", mpi, file);
}

void summary_print(const json_t *summary, FILE *file)
{
    const json_t *ranks = json_object_get(summary, "ranks"),
                 *calls = json_object_get(summary, "calls");
    const json_t *faults = json_object_get(summary, "faults");
    json_int_t nodes = json_number_at(summary, "nodes");

    fprintf(file,
            "gcoll: profile of %zu rank%s on %lld node%s, over %.3f s; calls are for one rank\n",
            json_array_size(ranks), json_array_size(ranks) == 1 ? "" : "s", nodes,
            nodes == 1 ? "" : "s", real_at(summary, "seconds"));
    calls_print(calls, file);
    if (json_object_get(summary, "mpi"))
        mpi_print(json_object_get(summary, "mpi"), file);
    rails_print(json_object_get(summary, "rails"), file);
    for (size_t i = 0; i < MIN(json_array_size(faults), FAULT_ROWS); i++)
        fprintf(file, "fault: %s\n", json_string_value(json_array_get(faults, i)));
    rest_mention(faults, FAULT_ROWS, file);
    ranks_print(ranks, file);
    if (json_array_size(calls) > 0 && json_array_size(ranks) > 1)
        slowest_print(json_object_get(summary, "slowest"), file);
}
