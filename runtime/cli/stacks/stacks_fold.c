/* Folds equal stacks into one row, and sorts the rows so that the odd rank comes first. The same
 * for the last collectives of PyTorch's groups. */
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/stacks/stacks.h"
#include "util/sealed.h"
#include "util/text.h"

static bool starts_with_any(const char *text, const char *const *prefixes)
{
    while (*prefixes && !starts_with(text, *prefixes))
        prefixes++;
    return *prefixes;
}

static bool frame_is_python(const json_t *frame)
{
    return !json_is_string(json_object_get(frame, "library"));
}

/* A call in which a rank waits for others. */
static bool frame_communicates(const json_t *frame)
{
    static const char *const prefixes[] = { "gcoll_", "MPI_", "PMPI_", "nccl", "shmem_", NULL };

    return frame_is_python(frame)
               ? strstr(json_text_at(frame, "file"), "/torch/distributed/") != NULL
               : starts_with_any(json_text_at(frame, "function"), prefixes);
}

static bool frame_is_of_system(const json_t *frame)
{
    static const char *const libraries[] = { "[vdso]",     "libc.so", "libc-",  "libm.so",
                                             "libm-",      "ld-",     "libgcc", "libpthread",
                                             "libstdc++.", NULL };

    return starts_with_any(json_text_at(frame, "library"), libraries);
}

/* The innermost frame that tells ranks apart. Ranks that poll in the same call of a library, or
 * compute in the same function, are each caught at another instruction. */
static size_t first_telling_frame(const json_t *frames)
{
    size_t count = json_array_size(frames), first = 0;

    for (size_t i = 0; i < count; i++) {
        if (frame_is_python(json_array_get(frames, i)))
            return i;
        if (frame_communicates(json_array_get(frames, i)))
            first = i;
    }
    while (first + 1 < count && frame_is_of_system(json_array_get(frames, first)))
        first++;
    return first;
}

static char *stack_key(const json_t *row)
{
    const json_t *frames = json_object_get(row, "frames");
    size_t first = first_telling_frame(frames);
    struct bytes key;
    FILE *stream = bytes_open(&key);

    if (!stream)
        cli_fail(EXIT_FAILURE, "out of memory");
    fprintf(stream, "%s %s %d %s", json_text_at(row, "kind"), json_text_at(row, "program"),
            json_is_true(json_object_get(row, "stopped")), json_text_at(row, "note"));
    for (size_t i = first; i < json_array_size(frames); i++) {
        const json_t *frame = json_array_get(frames, i);

        fprintf(stream, "\n%s %s", json_text_at(frame, "function"), json_text_at(frame, "library"));
        if (i > first || frame_is_python(frame))
            fprintf(stream, " %s:%lld", json_text_at(frame, "file"), json_number_at(frame, "line"));
    }
    fclose(stream);
    return key.data;
}

/* Leaves in `frames` only what holds for `others` too. */
static void frames_intersect(json_t *frames, const json_t *others)
{
    size_t own = json_array_size(frames), other = json_array_size(others);
    bool is_same = true;

    for (; is_same && own > 0 && other > 0; own--, other--) {
        json_t *frame = json_array_get(frames, own - 1),
               *theirs = json_array_get(others, other - 1);

        if (strcmp(json_text_at(frame, "function"), json_text_at(theirs, "function")) != 0 ||
            strcmp(json_text_at(frame, "library"), json_text_at(theirs, "library")) != 0)
            break;
        is_same = json_equal(frame, theirs);
        if (!is_same)
            json_object_set_new(frame, "line", json_null());
    }
    while (own-- > 0)
        json_array_remove(frames, 0);
}

static void row_merge(json_t *rows, const char *key, json_t *row)
{
    json_t *equal = json_object_get(rows, key);

    if (equal) {
        frames_intersect(json_object_get(equal, "frames"), json_object_get(row, "frames"));
        json_array_extend(json_object_get(equal, "processes"), json_object_get(row, "processes"));
    } else {
        json_object_set(rows, key, row);
    }
}

/* A row keeps its key, because folding shortens its frames. */
static void rows_merge(json_t *rows, json_t *more)
{
    const char *key, *inner_key;
    json_t *row, *inner;

    json_object_foreach (more, key, row) {
        json_t *beneath = json_object_get(json_object_get(rows, key), "beneath");

        row_merge(rows, key, row);
        if (beneath)
            json_object_foreach (json_object_get(row, "beneath"), inner_key, inner)
                row_merge(beneath, inner_key, inner);
    }
}

static void row_add(json_t *rows, const char *key, json_t *row)
{
    json_t *one = json_pack("{s:o}", key, row);

    rows_merge(rows, one);
    json_decref(one);
}

void stack_rows_add(json_t *rows, json_t *row)
{
    char *key = stack_key(row);

    row_add(rows, key, row);
    free(key);
}

void collective_rows_add(json_t *rows, json_t *row)
{
    struct error key;

    error_format(&key, "%lld %d %s %s %s", json_number_at(row, "number"),
                 json_is_true(json_object_get(row, "finished")), json_text_at(row, "backend"),
                 json_text_at(row, "call"), json_text_at(row, "group"));
    row_add(rows, key.text, row);
}

static int compare(json_int_t one, json_int_t other)
{
    return (one > other) - (one < other);
}

static void array_sort(json_t *array, int (*order)(const void *, const void *))
{
    size_t count = json_array_size(array);
    json_t **items = calloc(count + 1, sizeof(json_t *));

    if (!items)
        cli_fail(EXIT_FAILURE, "out of memory");
    for (size_t i = 0; i < count; i++)
        items[i] = json_incref(json_array_get(array, i));
    qsort(items, count, sizeof(json_t *), order);
    for (size_t i = 0; i < count; i++)
        json_array_set_new(array, i, items[i]);
    free(items);
}

static int member_order(const void *one, const void *other)
{
    return compare(json_number_at(*(json_t *const *)one, "rank"),
                   json_number_at(*(json_t *const *)other, "rank"));
}

static json_int_t first_rank(const json_t *row)
{
    return json_integer_value(json_array_get(json_object_get(row, "ranks"), 0));
}

enum {
    ORDER_CRITERIA = 5
};

/* Stopped before running, ranks before others, few before many, and those that do not wait for
 * other ranks before those that do. */
static void stack_criteria(const json_t *row, json_int_t criteria[ORDER_CRITERIA])
{
    const json_t *frame;
    size_t i;

    criteria[0] = !json_is_true(json_object_get(row, "stopped"));
    criteria[1] = strcmp(json_text_at(row, "kind"), "rank") != 0;
    criteria[2] = (json_int_t)json_array_size(json_object_get(row, "processes"));
    criteria[3] = 0;
    json_array_foreach (json_object_get(row, "frames"), i, frame)
        criteria[3] |= frame_communicates(frame);
    criteria[4] = first_rank(row);
}

static int stack_order(const void *one, const void *other)
{
    json_int_t ones[ORDER_CRITERIA], others[ORDER_CRITERIA];
    int order = 0;

    stack_criteria(*(json_t *const *)one, ones);
    stack_criteria(*(json_t *const *)other, others);
    for (int i = 0; i < ORDER_CRITERIA && order == 0; i++)
        order = compare(ones[i], others[i]);
    return order;
}

/* Within a group, the ranks that are furthest behind come first. */
static int collective_order(const void *first, const void *second)
{
    const json_t *one = *(json_t *const *)first, *other = *(json_t *const *)second;
    int order = strverscmp(json_text_at(one, "group"), json_text_at(other, "group"));

    if (order == 0)
        order = strcmp(json_text_at(one, "backend"), json_text_at(other, "backend"));
    if (order == 0)
        order = compare(json_number_at(one, "number"), json_number_at(other, "number"));
    return order ? order : compare(first_rank(one), first_rank(other));
}

/* The rows as an array, each with the numbers of its ranks. */
static json_t *rows_list(json_t *rows, int (*order)(const void *, const void *))
{
    json_t *list = json_array(), *row, *member;
    const char *key;
    size_t i;

    json_object_foreach (rows, key, row) {
        json_t *ranks = json_array(), *last = NULL;

        array_sort(json_object_get(row, "processes"), member_order);
        json_array_foreach (json_object_get(row, "processes"), i, member) {
            json_t *rank = json_object_get(member, "rank");

            if (json_is_integer(rank) && !json_equal(rank, last))
                json_array_append(ranks, last = rank);
        }
        json_object_set_new(row, "ranks", ranks);
        json_array_append(list, row);
    }
    array_sort(list, order);
    return list;
}

static json_t *nodes_merge(const json_t *snapshots, const char *field,
                           int (*order)(const void *, const void *))
{
    json_t *rows = json_object(), *each;
    size_t i;

    json_array_foreach (snapshots, i, each)
        rows_merge(rows, json_object_get(each, field));
    json_t *list = rows_list(rows, order);

    json_decref(rows);
    return list;
}

void stacks_report(const json_t *snapshots, json_t *step)
{
    json_t *row;
    size_t i;

    if (!json_object_get(json_array_get(snapshots, 0), "stacks"))
        return;
    json_object_set_new(step, "stacks", nodes_merge(snapshots, "stacks", stack_order));
    json_object_set_new(step, "collectives",
                        nodes_merge(snapshots, "collectives", collective_order));
    json_array_foreach (json_object_get(step, "stacks"), i, row)
        json_object_set_new(row, "beneath",
                            rows_list(json_object_get(row, "beneath"), stack_order));
}
