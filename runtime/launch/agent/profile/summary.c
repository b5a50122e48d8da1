/* Adds the nodes' reports up: each rank's waits, the calls, the slowest rank, and MPI's counts. */
#include "launch/agent/profile/summary.h"

#include <stdlib.h>

#include "algo/algorithm.h"
#include "launch/agent/profile/slowest.h"
#include "plan/json_at.h"

static json_t *ranks_list(const struct step_table *table, const struct rank_report *const *ranks)
{
    json_t *list = json_array();

    for (int rank = 0; rank < (int)table->rank_count; rank++) {
        const struct rank_report *own = ranks[rank];

        json_array_append_new(
            list, json_pack("{si so so so so}", "rank", rank, "node",
                            json_plain(table_node_of(table, rank)->name), "wait_seconds",
                            own ? json_real((double)own->wait_ns / 1e9) : json_null(), "calls",
                            own ? json_integer(json_count(own->calls)) : json_null(), "running",
                            own ? json_boolean(own->is_running) : json_null()));
    }
    return list;
}

static json_t *slowest_describe(const struct step_table *table,
                                const struct rank_report *const *ranks)
{
    struct slowest slowest = slowest_find(ranks, (int)table->rank_count);

    if (slowest.rank < 0)
        return json_null();
    return json_pack("{si so si si sf sf}", "rank", slowest.rank, "node",
                     json_plain(table_node_of(table, slowest.rank)->name), "intervals",
                     slowest.intervals, "last_in", slowest.last_in, "lost_seconds",
                     slowest.lost_seconds, "lost_share", slowest.lost_share);
}

/* One node's calls on the communicators of one name and size. */
struct share {
    const struct profile_comm *comm;
    uint32_t mbps;
};

static int share_compare(const void *first, const void *second)
{
    const struct profile_comm *a = ((const struct share *)first)->comm;
    const struct profile_comm *b = ((const struct share *)second)->comm;
    int order = strcmp(a->name, b->name);

    return order ? order : (a->size > b->size) - (a->size < b->size);
}

/* The least that must cross each node's ports in one direction, for each byte that a member passes.
 * 0 if that is not known, as for a send, whose peer may be on the node. */
static double network_factor(enum collective collective, const struct profile_comm *comm)
{
    if (comm->nodes < 2 || comm->size == 0 || collective >= COLLECTIVE_SEND)
        return 0;
    double remote = 1 - 1.0 / comm->nodes, per_member = (double)comm->nodes / comm->size;

    switch (collective_family(collective)) {
    case COLLECTIVE_ALLREDUCE:
        return 2 * remote * per_member;
    case COLLECTIVE_BROADCAST:
    case COLLECTIVE_REDUCE:
        return per_member;
    case COLLECTIVE_ALLTOALL:
        return remote;
    default:
        return remote * per_member;
    }
}

struct row {
    const struct profile_comm *comm;
    enum collective collective;
    struct profile_calls sum;
    double network_bytes, mbps;
    bool lacks_speed;
};

static struct row row_sum(const struct share *shares, size_t count, enum collective collective)
{
    struct row row = { .comm = shares->comm, .collective = collective };

    for (size_t i = 0; i < count; i++) {
        const struct profile_calls *calls = &shares[i].comm->calls[collective];

        if (!calls->callers)
            continue;
        row.sum.count += calls->count;
        row.sum.bytes += calls->bytes;
        row.sum.ns += calls->ns;
        row.sum.callers += calls->callers;
        row.network_bytes += (double)calls->bytes * network_factor(collective, shares[i].comm);
        row.mbps += shares[i].mbps;
        row.lacks_speed |= !shares[i].mbps;
    }
    return row;
}

static double row_seconds(const struct row *row)
{
    return (double)row->sum.ns / (double)row->sum.callers / 1e9;
}

/* The longest first. */
static int row_compare(const void *first, const void *second)
{
    double a = row_seconds(first), b = row_seconds(second);

    return (a < b) - (a > b);
}

static json_t *row_describe(const struct row *row)
{
    const struct profile_calls *sum = &row->sum;
    bool has_share = row->network_bytes > 0 && !row->lacks_speed && sum->ns > 0;

    return json_pack(
        "{ss sI ss sI sI sI sf so}", "communicator", row->comm->name, "size",
        (json_int_t)row->comm->size, "call", collective_name(row->collective), "ranks",
        json_count(sum->callers), "count",
        json_count((sum->count + sum->callers / 2) / sum->callers), "bytes",
        json_count(sum->bytes / sum->callers), "seconds", row_seconds(row), "line_rate_share",
        has_share ? json_real(row->network_bytes * 8 / row_seconds(row) / (row->mbps * 1e6))
                  : json_null());
}

static json_t *calls_list(const struct step_table *table, struct node_report *const *reports)
{
    size_t count = 0, row_count = 0, row_room = 0;
    struct row *rows = NULL;
    json_t *list = json_array();

    for (uint32_t node = 0; node < table->node_count; node++)
        count += reports[node] ? reports[node]->comm_count : 0;
    struct share *shares = allocate((count + 1) * sizeof(*shares)), *next = shares;

    for (uint32_t node = 0; node < table->node_count; node++)
        for (uint32_t i = 0; reports[node] && i < reports[node]->comm_count; i++)
            *next++ = (struct share){ &report_comms(reports[node])[i], reports[node]->mbps };
    qsort(shares, count, sizeof(*shares), share_compare);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && share_compare(&shares[first], &shares[end]) == 0)
            end++;
        if (row_count + COLLECTIVE_COUNT > row_room)
            rows = allocated(
                reallocarray(rows, row_room = 2 * row_room + COLLECTIVE_COUNT, sizeof(*rows)));
        for (int collective = 0; collective < COLLECTIVE_COUNT; collective++) {
            rows[row_count] = row_sum(&shares[first], end - first, collective);
            row_count += rows[row_count].sum.callers > 0;
        }
    }
    if (rows)
        qsort(rows, row_count, sizeof(*rows), row_compare);
    for (size_t i = 0; i < row_count; i++)
        json_array_append_new(list, row_describe(&rows[i]));
    free(rows);
    free(shares);
    return list;
}

static json_t *mpi_describe(const struct step_table *table, struct node_report *const *reports)
{
    struct word names = word_of(MPI_SELECTION_WORDS), name;
    json_t *collectives = json_object();
    uint64_t all_left = 0, all_taken = 0;

    for (int i = 0; i <= CALL_OTHER && word_split(&names, '|', &name); i++) {
        uint64_t left = 0, taken = 0;
        char key[32] = "others";

        for (uint32_t node = 0; node < table->node_count; node++) {
            left += reports[node] ? reports[node]->mpi[false][i] : 0;
            taken += reports[node] ? reports[node]->mpi[true][i] : 0;
        }
        if (i < CALL_OTHER)
            snprintf(key, sizeof(key), "%.*s", name.length, name.start);
        if (left || taken)
            json_object_set_new(
                collectives, key,
                json_pack("{sI sI}", "taken", json_count(taken), "left", json_count(left)));
        all_left += left;
        all_taken += taken;
    }
    return json_pack("{sI sI so}", "taken", json_count(all_taken), "left", json_count(all_left),
                     "collectives", collectives);
}

json_t *summary_make(const struct step_table *table, struct node_report *const *reports,
                     double seconds, bool with_mpi)
{
    const struct rank_report **ranks = allocate(table->rank_count * sizeof(*ranks));

    for (uint32_t rank = 0; rank < table->rank_count; rank++) {
        const struct table_rank *place = &table_ranks(table)[rank];

        if (reports[place->node] && reports[place->node]->rank_count)
            ranks[rank] = &report_ranks(reports[place->node])[place->local];
    }
    json_t *summary = allocated(json_pack(
        "{sf si so so so so*}", "seconds", seconds, "nodes", (int)table->node_count, "slowest",
        slowest_describe(table, ranks), "calls", calls_list(table, reports), "ranks",
        ranks_list(table, ranks), "mpi", with_mpi ? mpi_describe(table, reports) : NULL));

    free(ranks);
    return summary;
}
