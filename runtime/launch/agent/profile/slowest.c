/* Compares the ranks' waits, interval by interval. */
#include "launch/agent/profile/slowest.h"

#include <stdlib.h>
#include <sys/param.h>

static const double max_chance = 0.001, min_extra_work = 0.05, min_lost_share = 0.02;

/* The ranks that have made calls, on the widest of their bins. */
struct field {
    struct entrant {
        const struct rank_report *report;
        int rank, lasts;
    } * each;
    int count;
    uint32_t shift;
    uint64_t first, end; /* the bins in which all make calls */
};

struct stretch {
    double wait; /* in the field's bins */
    bool has_call;
};

static struct stretch stretch_of(const struct field *field, int index, uint64_t first, uint64_t end)
{
    const struct rank_report *rank = field->each[index].report;
    uint32_t finer = field->shift - rank->shift;
    uint64_t own_end = MIN(end << finer, rank->first_bin + PROFILE_BINS);
    struct stretch stretch = { 0 };

    for (uint64_t bin = MAX(first << finer, rank->first_bin); bin < own_end; bin++) {
        stretch.wait += rank->waits[bin - rank->first_bin];
        stretch.has_call |= rank->has_call[bin - rank->first_bin];
    }
    stretch.wait /= WHOLE_BIN * (double)(UINT64_C(1) << finer);
    return stretch;
}

/* -1 if the rank has made none. */
static int last_call_bin(const struct rank_report *rank)
{
    int bin = rank && rank->shift ? PROFILE_BINS - 1 : -1;

    while (bin >= 0 && !rank->has_call[bin])
        bin--;
    return bin;
}

static struct field field_make(const struct rank_report *const *ranks, int count)
{
    struct field field = { allocate(count * sizeof(*field.each)), .end = UINT64_MAX };

    for (int rank = 0; rank < count; rank++) {
        if (last_call_bin(ranks[rank]) >= 0) {
            field.each[field.count++] = (struct entrant){ .report = ranks[rank], .rank = rank };
            field.shift = MAX(field.shift, ranks[rank]->shift);
        }
    }
    for (int i = 0; i < field.count; i++) {
        const struct rank_report *rank = field.each[i].report;
        uint32_t finer = field.shift - rank->shift;
        uint64_t last = (rank->first_bin + last_call_bin(rank)) >> finer;

        field.first = MAX(field.first, rank->first_bin >> finer);
        field.end = MIN(field.end, last + 1);
    }
    return field;
}

/* The rank that most often waits least of all in a bin in which it begins a call. */
static int suspect_find(struct field *field)
{
    int suspect = 0;

    for (uint64_t bin = field->first; bin < field->end; bin++) {
        struct stretch least = stretch_of(field, 0, bin, bin + 1);
        int last = 0;

        for (int i = 1; i < field->count; i++) {
            struct stretch own = stretch_of(field, i, bin, bin + 1);

            if (own.wait == least.wait) {
                least.has_call = false;
            } else if (own.wait < least.wait) {
                least = own;
                last = i;
            }
        }
        field->each[last].lasts += least.has_call;
        if (field->each[last].lasts > field->each[suspect].lasts)
            suspect = last;
    }
    return suspect;
}

/* Of at least `hits` in so many tries, each with a chance of one in `ways`. */
static double binomial_tail(int hits, int tries, int ways)
{
    double term = 1, tail = 0;

    for (int i = 0; i < tries; i++)
        term *= 1 - 1.0 / ways;
    for (int k = 0; k <= tries; k++) {
        tail += k >= hits ? term : 0;
        term *= (double)(tries - k) / (k + 1) / (ways - 1);
    }
    return tail;
}

static int double_compare(const void *first, const void *second)
{
    double a = *(const double *)first, b = *(const double *)second;

    return (a > b) - (a < b);
}

struct interval {
    double lost; /* first, for double_compare() */
    double length, work;
    bool is_last;
};

/* `others` has room for each rank. */
static struct interval interval_weigh(const struct field *field, int suspect, uint64_t first,
                                      uint64_t end, double *others)
{
    double own = stretch_of(field, suspect, first, end).wait, length = (double)(end - first);
    int count = 0;

    for (int i = 0; i < field->count; i++)
        if (i != suspect)
            others[count++] = stretch_of(field, i, first, end).wait;
    qsort(others, count, sizeof(*others), double_compare);
    double median = others[(count - 1) / 2];

    return (struct interval){ median - own, length, length - median, own < others[0] };
}

static struct slowest suspect_judge(const struct field *field, int suspect)
{
    double *others = allocate(field->count * sizeof(*others));
    struct interval intervals[PROFILE_BINS], sum = { 0 }, trimmed = { 0 };
    struct slowest found = { .rank = -1 };

    for (uint64_t end = field->first + 1, first = 0; end <= field->end; end++) {
        if (!stretch_of(field, suspect, end - 1, end).has_call)
            continue;
        if (first)
            intervals[found.intervals++] = interval_weigh(field, suspect, first, end, others);
        first = end;
    }
    free(others);
    qsort(intervals, found.intervals, sizeof(*intervals), double_compare);
    for (int i = 0; i < found.intervals; i++) {
        found.last_in += intervals[i].is_last;
        sum.lost += intervals[i].lost;
        sum.length += intervals[i].length;
        if (i == 0 || i == found.intervals - 1)
            continue;
        trimmed.lost += intervals[i].lost;
        trimmed.length += intervals[i].length;
        trimmed.work += intervals[i].work;
    }
    if (field->count * binomial_tail(found.last_in, found.intervals, field->count) < max_chance &&
        trimmed.lost > min_extra_work * trimmed.work &&
        trimmed.lost > min_lost_share * trimmed.length) {
        found.rank = field->each[suspect].rank;
        found.lost_seconds = sum.lost * (double)(UINT64_C(1) << field->shift) / 1e9;
        found.lost_share = sum.lost / sum.length;
    }
    return found;
}

struct slowest slowest_find(const struct rank_report *const *ranks, int count)
{
    struct field field = field_make(ranks, count);
    struct slowest found = { .rank = -1 };

    if (field.count > 1)
        found = suspect_judge(&field, suspect_find(&field));
    free(field.each);
    return found;
}
