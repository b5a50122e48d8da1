/* Parses a Python process's answer: stacks in faulthandler's format, and a line of JSON.
 *
 *   Thread 0x00007f1c2a3ff6c0 (most recent call first):
 *     File "train.py", line 12 in step
 *   {"rank": 1, "collectives": [...]}
 *
 * faulthandler escapes all but printable ASCII, so a name cannot begin a line. */
#include <stdlib.h>
#include <string.h>

#include "cli/stacks/stacks.h"
#include "util/text.h"

#define FILE_START "  File \""
#define LINE_START "\", line "

enum {
    MAX_NAME_BYTES = 512
};

json_t *stacks_string(const char *text)
{
    char copy[MAX_NAME_BYTES];

    text_copy(copy, sizeof(copy), text);
    text_make_plain(copy, sizeof(copy));
    return json_string(copy);
}

static void frame_parse(char *file, json_t *frames)
{
    char *end = NULL, *function;

    /* A file's name may hold these words too. */
    for (char *at = file; (at = strstr(at, LINE_START)); at++)
        end = at;
    if (!end || !(function = strstr(end, " in ")))
        return;
    *end = '\0';
    if (strcmp(basename(file), "_gcoll_stacks.py") != 0)
        json_array_append_new(
            frames, json_pack("{s:o, s:o, s:i, s:n}", "function",
                              stacks_string(function + strlen(" in ")), "file", stacks_string(file),
                              "line", (int)strtol(end + strlen(LINE_START), NULL, 10), "library"));
}

static void state_parse(const char *line, json_t *process)
{
    json_t *state = json_loads(line, 0, NULL), *collectives = json_array(), *each;
    size_t i;

    if (json_is_integer(json_object_get(state, "rank")))
        json_object_set(process, "rank", json_object_get(state, "rank"));
    json_array_foreach (json_object_get(state, "collectives"), i, each)
        json_array_append_new(collectives,
                              json_pack("{s:o, s:o, s:o, s:o, s:I, s:b}", "group",
                                        stacks_string(json_text_at(each, "group")), "description",
                                        stacks_string(json_text_at(each, "description")), "backend",
                                        stacks_string(json_text_at(each, "backend")), "call",
                                        stacks_string(json_text_at(each, "call")), "number",
                                        json_number_at(each, "number"), "finished",
                                        json_is_true(json_object_get(each, "finished"))));
    json_object_set_new(process, "collectives", collectives);
    json_decref(state);
}

/* A process that was asked twice may answer twice; the later stack of a thread counts. */
void python_answer_add(char *text, unsigned long main_thread, json_t *process)
{
    json_t *threads = json_object(), *frames = NULL;
    char key[32], main_key[32];
    const char *name;

    snprintf(main_key, sizeof(main_key), "%lx", main_thread);
    for (char *line; (line = strsep(&text, "\n"));) {
        bool names_thread =
            starts_with(line, "Thread 0x") || starts_with(line, "Current thread 0x");

        if (names_thread || starts_with(line, "Stack (")) {
            snprintf(key, sizeof(key), "%lx",
                     names_thread ? strtoul(strstr(line, "0x"), NULL, 16) : main_thread);
            json_object_set_new(threads, key, frames = json_array());
        } else if (frames && starts_with(line, FILE_START)) {
            frame_parse(line + strlen(FILE_START), frames);
        } else if (line[0] == '{') {
            state_parse(line, process);
        }
    }
    json_object_foreach (threads, name, frames) {
        if (json_array_size(frames) > 0 && !strcmp(name, main_key))
            json_object_set(process, "python", frames);
        else if (json_array_size(frames) > 0)
            json_array_append(json_array_at(process, "threads"), frames);
    }
    json_decref(threads);
}
