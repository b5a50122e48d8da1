/* Prints a step's stacks, and the last collectives of its PyTorch groups, as text. The text is cut
 * to what a person reads; --json has everything. */
#include <string.h>

#include "cli/stacks/stacks.h"
#include "plan/report.h"
#include "util/text.h"

enum {
    MAX_ROWS = 16,
    MAX_ROWS_BENEATH = 3,
    MAX_FRAMES = 40,
    MAX_FRAMES_BENEATH = 6,
    MAX_NATIVE_ABOVE_PYTHON = 4,
    MAX_FUNCTION_WIDTH = 100
};

static void heading_print(const json_t *row, int indent, FILE *stream)
{
    const json_t *processes = json_object_get(row, "processes"),
                 *first = json_array_get(processes, 0);
    const char *kind = json_text_at(row, "kind");
    size_t count = json_array_size(processes);
    bool has_ranks = json_array_size(json_object_get(row, "ranks")) > 0;

    fprintf(stream, "%*s", indent, "");
    if (!strcmp(kind, "thread"))
        fprintf(stream, "%zu other thread%s of ", count, count == 1 ? "" : "s");
    else if (!strcmp(kind, "process"))
        fprintf(stream, "%zu %s process%s (%s)%s", count, has_ranks ? "child" : "other",
                count == 1 ? "" : "es", json_text_at(row, "program"), has_ranks ? " of " : "");
    if (has_ranks)
        ranks_print_counted(json_object_get(row, "ranks"), stream);
    fprintf(stream, "%s on %s, pid %lld", count == 1 ? "" : ", the first",
            json_text_at(first, "node"), json_number_at(first, "pid"));
    fprintf(stream, "%s:\n", json_is_true(json_object_get(row, "stopped")) ? ", stopped" : "");
    if (json_text_at(row, "note")[0])
        fprintf(stream, "%*s(%s)\n", indent + 2, "", json_text_at(row, "note"));
}

static void frame_print(const json_t *frame, int indent, FILE *stream)
{
    const char *function = json_text_at(frame, "function"), *file = json_text_at(frame, "file");
    const char *package = strstr(file, "-packages/");

    if (package)
        file = package + strlen("-packages/");
    fprintf(stream, "%*s%.*s  %s", indent, "", MAX_FUNCTION_WIDTH, function[0] ? function : "??",
            file[0] ? file : json_text_at(frame, "library"));
    if (json_number_at(frame, "line"))
        fprintf(stream, ":%lld", json_number_at(frame, "line"));
    fputc('\n', stream);
}

static bool is_native(const json_t *frame)
{
    return json_is_string(json_object_get(frame, "library"));
}

/* Above Python's frames, those of the interpreter and its bindings, and those without a name only
 * hide the rest. */
static bool hides_python(const json_t *frame)
{
    const char *library = json_text_at(frame, "library"),
               *function = json_text_at(frame, "function");

    return is_native(frame) &&
           (!function[0] || starts_with(function, "pybind11::") || starts_with(library, "python") ||
            starts_with(library, "libpython"));
}

static void frames_print(const json_t *frames, int indent, size_t limit, FILE *stream)
{
    size_t count = json_array_size(frames), printed = 0, i;
    bool has_python = !is_native(json_array_get(frames, count - 1));
    size_t native_limit = limit == MAX_FRAMES ? MAX_NATIVE_ABOVE_PYTHON : 1;

    for (i = 0; i < count && printed < limit; i++) {
        const json_t *frame = json_array_get(frames, i);

        if (has_python && (hides_python(frame) || (is_native(frame) && printed >= native_limit)))
            continue;
        frame_print(frame, indent, stream);
        printed++;
    }
    if (i < count)
        fprintf(stream, "%*s...\n", indent, "");
}

static void omission_print(const json_t *rows, size_t limit, int indent, FILE *stream)
{
    if (json_array_size(rows) > limit)
        fprintf(stream, "%*sand %zu more, which --json shows\n", indent, "",
                json_array_size(rows) - limit);
}

static void row_print(const json_t *row, FILE *stream)
{
    const json_t *beneath = json_object_get(row, "beneath");

    heading_print(row, 4, stream);
    frames_print(json_object_get(row, "frames"), 6, MAX_FRAMES, stream);
    for (size_t i = 0; i < json_array_size(beneath) && i < MAX_ROWS_BENEATH; i++) {
        heading_print(json_array_get(beneath, i), 6, stream);
        frames_print(json_object_get(json_array_get(beneath, i), "frames"), 8, MAX_FRAMES_BENEATH,
                     stream);
    }
    omission_print(beneath, MAX_ROWS_BENEATH, 6, stream);
}

static void collectives_print(const json_t *rows, FILE *stream)
{
    const json_t *row, *last = NULL;
    size_t i;

    json_array_foreach (rows, i, row) {
        if (!last || strcmp(json_text_at(row, "group"), json_text_at(last, "group")) != 0 ||
            strcmp(json_text_at(row, "backend"), json_text_at(last, "backend")) != 0)
            fprintf(stream, "  last collective of PyTorch's group %s, '%s' (%s):\n",
                    json_text_at(row, "group"), json_text_at(row, "description"),
                    json_text_at(row, "backend"));
        fputs("    ", stream);
        ranks_print_counted(json_object_get(row, "ranks"), stream);
        fprintf(stream, ": number %lld, %s, %s\n", json_number_at(row, "number"),
                json_text_at(row, "call"),
                json_is_true(json_object_get(row, "finished")) ? "finished" : "not finished");
        last = row;
    }
}

void stacks_print(const json_t *step, FILE *stream)
{
    const json_t *rows = json_object_get(step, "stacks");

    if (json_array_size(rows) > 0)
        fputs("  stacks, with the innermost call first:\n", stream);
    for (size_t i = 0; i < json_array_size(rows) && i < MAX_ROWS; i++)
        row_print(json_array_get(rows, i), stream);
    omission_print(rows, MAX_ROWS, 4, stream);
    collectives_print(json_object_get(step, "collectives"), stream);
}
