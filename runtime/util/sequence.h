/* A constant list of integers, kept as runs of equal steps. Lists of ranks are mostly regular, so
 * one of any length takes a few bytes. An irregular one takes no more than an array. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

struct run {
    int start; /* its first index in the list */
    int first, stride;
};

struct sequence {
    int count;
    int first, stride; /* if there is no storage */
    int run_count;     /* in the storage, or 0 if that is an array of the values */
    void *storage;
};

static inline struct sequence sequence_of_range(int count)
{
    return (struct sequence){ .count = count, .stride = 1 };
}

/* The run from `index` on, and in `end` the index after it. */
static inline struct run sequence_run(const struct sequence *sequence, int index, int *end)
{
    const struct run *run = sequence->storage;

    *end = sequence->count;
    if (!run)
        return (struct run){ index, sequence->first + index * sequence->stride, sequence->stride };
    if (sequence->run_count == 0) {
        *end = index + 1;
        return (struct run){ index, ((const int *)sequence->storage)[index], 1 };
    }
    for (int left = sequence->run_count; left > 1;) {
        int half = left / 2;

        if (run[half].start <= index) {
            run += half;
            left -= half;
        } else {
            *end = run[half].start;
            left = half;
        }
    }
    return (struct run){ index, run->first + (index - run->start) * run->stride, run->stride };
}

static inline int sequence_at(const struct sequence *sequence, int index)
{
    int end;

    if (__builtin_expect(!sequence->storage, 1))
        return sequence->first + index * sequence->stride;
    return sequence_run(sequence, index, &end).first;
}

/* Counts the runs, and stores the first `room` of them. */
static inline int runs_find(const int *values, int count, struct run *runs, int room)
{
    int found = 0;

    for (int start = 0, end; start < count; start = end, found++) {
        int stride = start + 1 < count ? values[start + 1] - values[start] : 1;

        for (end = start + 1; end < count && values[end] - values[end - 1] == stride;)
            end++;
        if (found < room)
            runs[found] = (struct run){ start, values[start], stride };
    }
    return found;
}

static inline size_t sequence_bytes(const struct sequence *sequence)
{
    return sequence->run_count ? sequence->run_count * sizeof(struct run)
                               : sequence->count * sizeof(int);
}

/* False if memory runs out. The caller frees the storage. */
static inline bool sequence_make(struct sequence *sequence, const int *values, int count)
{
    struct run only = { 0 };
    int runs = runs_find(values, count, &only, 1);

    *sequence = (struct sequence){ count, only.first, only.stride, 0, NULL };
    if (runs <= 1)
        return true;
    sequence->run_count = runs * sizeof(only) < count * sizeof(int) ? runs : 0;
    if (!(sequence->storage = malloc(sequence_bytes(sequence))))
        return false;
    if (sequence->run_count)
        runs_find(values, count, sequence->storage, runs);
    else
        memcpy(sequence->storage, values, count * sizeof(int));
    return true;
}

/* For two that sequence_make() or sequence_of_range() gave. */
static inline bool sequences_equal(const struct sequence *a, const struct sequence *b)
{
    return a->count == b->count && a->first == b->first && a->stride == b->stride &&
           a->run_count == b->run_count && !a->storage == !b->storage &&
           (!a->storage || memcmp(a->storage, b->storage, sequence_bytes(a)) == 0);
}
