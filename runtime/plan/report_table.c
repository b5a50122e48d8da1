/* Prints the JSON report as a table for people. Rows that are alike on several nodes fold into one,
 * so that a large step stays readable. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "plan/json_at.h"
#include "plan/report.h"

enum {
    COLUMNS = 6,
    MAX_RANGES = 6,
    MAX_DIGITS = 9,
    /* Containers' interfaces have other names on every node, and do not fold. */
    MAX_UNUSED_LINES = 16
};

struct numbered {
    const char *name;
    int stem;    /* the length before its number */
    long number; /* -1 if it has none */
};

static struct numbered name_at(const json_t *names, size_t index)
{
    const char *name = json_string_value(json_array_get(names, index));
    int length = name ? (int)strlen(name) : 0, stem = length;

    while (stem > 0 && length - stem < MAX_DIGITS && isdigit((unsigned char)name[stem - 1]))
        stem--;
    return (struct numbered){ name, stem, stem < length ? strtol(name + stem, NULL, 10) : -1 };
}

static bool stems_match(struct numbered a, struct numbered b)
{
    return a.number >= 0 && b.number >= 0 && a.stem == b.stem && !strncmp(a.name, b.name, a.stem);
}

void names_fold(const json_t *names, struct error *text)
{
    size_t count = json_array_size(names), at = 0;
    bool bracket_open = false;

    for (int ranges = 0; at < count && ranges < MAX_RANGES; ranges++) {
        struct numbered first = name_at(names, at), last = first, next;

        while (stems_match(last, next = name_at(names, ++at)) && next.number == last.number + 1)
            last = next;
        bool goes_on = stems_match(last, next) && ranges + 1 < MAX_RANGES;
        bool opens = !bracket_open && (goes_on || last.name != first.name);

        error_append(text, "%s%.*s%s%s", ranges ? "," : "", bracket_open ? 0 : first.stem,
                     first.name, opens ? "[" : "", first.name + first.stem);
        if (last.name != first.name)
            error_append(text, "-%s", last.name + last.stem);
        if ((bracket_open || opens) && !goes_on)
            error_append(text, "]");
        bracket_open = goes_on;
    }
    if (at < count)
        error_append(text, " and %zu more", count - at);
}

static long rank_at(const json_t *ranks, size_t index)
{
    return (long)json_integer_value(json_array_get(ranks, index));
}

/* Appends them as "0-7" or "0,4,...,28". */
static void ranks_fold(const json_t *ranks, struct error *text)
{
    size_t count = json_array_size(ranks);
    bool consecutive = count > 2;

    for (size_t i = 1; i < count; i++)
        consecutive &= rank_at(ranks, i) == rank_at(ranks, i - 1) + 1;
    if (consecutive)
        error_append(text, "%ld-%ld", rank_at(ranks, 0), rank_at(ranks, count - 1));
    else if (count > 4)
        error_append(text, "%ld,%ld,...,%ld", rank_at(ranks, 0), rank_at(ranks, 1),
                     rank_at(ranks, count - 1));
    else
        for (size_t i = 0; i < count; i++)
            error_append(text, "%s%ld", i ? "," : "", rank_at(ranks, i));
}

void ranks_print_counted(const json_t *ranks, FILE *stream)
{
    struct error text = { "" };

    ranks_fold(ranks, &text);
    if (json_array_size(ranks) == 1)
        fprintf(stream, "rank %s", text.text);
    else
        fprintf(stream, "%zu ranks (%s)", json_array_size(ranks), text.text);
}

static json_t *cell_of(const json_t *value)
{
    struct error text = { "" };

    if (json_is_string(value))
        error_append(&text, "%s", json_string_value(value));
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *item = json_array_get(value, i);

        if (json_is_string(item))
            error_append(&text, "%s%s", i ? "," : "", json_string_value(item));
        else
            error_append(&text, "%s%d", i ? "," : "", (int)json_integer_value(item));
    }
    return json_string(text.text[0] ? text.text : "-");
}

/* Returns {cells and local rank: {"cells", "nodes", "ranks"}}, in the order of first appearance. */
static json_t *tasks_fold(const json_t *tasks)
{
    json_t *rows = json_object(), *seen_by_node = json_object();

    for (size_t i = 0; i < json_array_size(tasks); i++) {
        const json_t *task = json_array_get(tasks, i);
        json_t *seen = json_array_at(seen_by_node, json_text_at(task, "node"));
        json_t *cells = json_pack(
            "[o, o, o, o, i]", cell_of(json_object_get(task, "cpus")),
            cell_of(json_object_get(task, "numa")), cell_of(json_object_get(task, "gpus")),
            cell_of(json_object_get(task, "rails")), (int)json_array_size(seen));
        char *key = json_dumps(cells, JSON_COMPACT);

        json_array_append_new(seen, json_null());
        if (key && !json_object_get(rows, key))
            json_object_set_new(rows, key, json_pack("{s:O}", "cells", cells));
        json_array_append(json_array_at(json_object_get(rows, key), "nodes"),
                          json_object_get(task, "node"));
        json_array_append(json_array_at(json_object_get(rows, key), "ranks"),
                          json_object_get(task, "rank"));
        json_decref(cells);
        free(key);
    }
    json_decref(seen_by_node);
    return rows;
}

static void lines_print(const json_t *lines, FILE *stream)
{
    int widths[COLUMNS] = { 0 };

    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < json_array_size(lines); i++) {
            for (int column = 0; column < COLUMNS; column++) {
                const char *cell =
                    json_string_value(json_array_get(json_array_get(lines, i), column));
                int length = cell ? (int)strlen(cell) : 0;

                widths[column] = length > widths[column] ? length : widths[column];
                if (pass == 1 && cell)
                    fprintf(stream, column + 1 < COLUMNS ? "%-*s  " : "%*s\n",
                            column + 1 < COLUMNS ? widths[column] : 0, cell);
            }
        }
    }
}

static void tasks_print(const json_t *tasks, FILE *stream)
{
    json_t *lines =
        json_pack("[[s, s, s, s, s, s]]", "RANK", "NODE", "CPUS", "NUMA", "GPU", "RAILS");
    json_t *rows = tasks_fold(tasks);

    for (void *each = json_object_iter(rows); each; each = json_object_iter_next(rows, each)) {
        const json_t *row = json_object_iter_value(each);
        struct error ranks = { "" }, nodes = { "" };

        ranks_fold(json_object_get(row, "ranks"), &ranks);
        names_fold(json_object_get(row, "nodes"), &nodes);
        json_t *line = json_pack("[s, s]", ranks.text, nodes.text);

        json_array_extend(line, json_object_get(row, "cells"));
        json_array_append_new(lines, line);
    }
    lines_print(lines, stream);
    json_decref(rows);
    json_decref(lines);
}

static void rails_print(const json_t *rails, FILE *stream)
{
    for (size_t i = 0; i < json_array_size(rails); i++) {
        const json_t *rail = json_array_get(rails, i);
        double mbps = json_number_value(json_object_get(rail, "mbps"));
        int nodes = (int)json_integer_value(json_object_get(rail, "nodes"));

        /* A saved machine tells nothing beyond the names, which the table has. */
        if (!strcmp(json_text_at(rail, "kind"), "unknown"))
            continue;
        fprintf(stream, "rail %s: %s", json_text_at(rail, "interface"), json_text_at(rail, "kind"));
        if (json_is_true(json_object_get(rail, "tcp")))
            fprintf(stream, ", %s", json_text_at(rail, "network"));
        if (json_is_true(json_object_get(rail, "link_local")))
            fprintf(stream, " by link-local addresses");
        if (mbps > 0)
            fprintf(stream, ", %g Gbit/s", mbps / 1000);
        fprintf(stream, ", %d node%s\n", nodes, nodes == 1 ? "" : "s");
    }
}

/* Returns {"interface\nreason": nodes}. Interfaces with an address come first: they matter more. */
static json_t *unused_fold(const json_t *unused)
{
    json_t *groups = json_object();

    for (int unaddressed = 0; unaddressed < 2; unaddressed++) {
        for (size_t i = 0; i < json_array_size(unused); i++) {
            const json_t *item = json_array_get(unused, i);
            struct error key;

            if ((strcmp(json_text_at(item, "reason"), REASON_UNADDRESSED) == 0) != unaddressed)
                continue;
            error_format(&key, "%s\n%s", json_text_at(item, "interface"),
                         json_text_at(item, "reason"));
            json_array_append(json_array_at(groups, key.text), json_object_get(item, "node"));
        }
    }
    return groups;
}

static void unused_print(const json_t *unused, FILE *stream)
{
    json_t *groups = unused_fold(unused);
    void *each = json_object_iter(groups);

    for (int i = 0; each && i < MAX_UNUSED_LINES; i++, each = json_object_iter_next(groups, each)) {
        const char *key = json_object_iter_key(each);
        int name_length = (int)strcspn(key, "\n");
        struct error nodes = { "" };

        names_fold(json_object_iter_value(each), &nodes);
        fprintf(stream, "unused %.*s on %s: %s\n", name_length, key, nodes.text,
                key + name_length + 1);
    }
    if (each)
        fprintf(stream, "unused: %zu more, which the JSON report lists\n",
                json_object_size(groups) - MAX_UNUSED_LINES);
    json_decref(groups);
}

static void sentences_print(const json_t *sentences, const char *label, FILE *stream)
{
    for (size_t i = 0; i < json_array_size(sentences); i++)
        fprintf(stream, "%s: %s\n", label, json_string_value(json_array_get(sentences, i)));
}

void report_print_table(const json_t *report, FILE *stream)
{
    json_t *times = json_object_get(report, "launch_ms");
    const char *transport = json_text_at(report, "transport");

    tasks_print(json_object_get(report, "tasks"), stream);
    rails_print(json_object_get(report, "rails"), stream);
    if (strcmp(transport, "shm") != 0 && strcmp(transport, "tcp") != 0)
        fprintf(stream, "transport: %s\n", transport);
    unused_print(json_object_get(report, "unused"), stream);
    sentences_print(json_object_get(report, "warnings"), "warning", stream);
    sentences_print(json_object_get(report, "notes"), "note", stream);
    for (void *each = json_object_iter(times); each; each = json_object_iter_next(times, each))
        fprintf(stream, "%s%s %.1f ms%s", each == json_object_iter(times) ? "launch: " : ", ",
                json_object_iter_key(each), json_number_value(json_object_iter_value(each)),
                json_object_iter_next(times, each) ? "" : "\n");
}
