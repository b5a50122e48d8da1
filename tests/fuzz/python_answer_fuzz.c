/* What a Python process answers to `gcoll status --stacks`, through to the text. */
#include "cli/cli.h"
#include "cli/stacks/stacks.h"
#include "tests/fuzz/fuzz.h"

void fuzz_seeds(void)
{
    seed_texts((const char *const[]){
        "Thread 0x02 (most recent call first):\n  File \"a.py\", line 3 in f\n\n"
        "Current thread 0x01 (most recent call first):\n  File \"b.py\", line 4 in <module>\n"
        "{\"rank\": 1, \"collectives\": [{\"group\": \"0\", \"description\": \"\\u001b\", "
        "\"backend\": \"gloo\", \"call\": \"barrier\", \"number\": 2, \"finished\": true}]}\n",
        "Stack (most recent call first):\n  File \"a\", line ??? in g\n", "{}\n", NULL });
}

void cli_fail(int status, const char *format, ...)
{
    (void)status, (void)format;
    abort();
}

bool fuzz_input(void *data, size_t size)
{
    json_t *process = json_pack("{s:i, s:i, s:s}", "pid", 7, "parent", -1, "name", "python");
    json_t *snapshot = json_pack("{s:s, s:{}, s:{}}", "node", "n1", "stacks", "collectives");
    json_t *processes = json_pack("[o]", process), *snapshots = json_pack("[o]", snapshot);
    json_t *ranks = json_pack("[{s:i}]", "rank", 0), *step = json_object();
    char *answer = text_of(data, size), *text;
    size_t bytes;
    FILE *stream = open_memstream(&text, &bytes);

    python_answer_add(answer, 1, process);
    bool has_stack = json_object_get(process, "python");

    stacks_add_task(snapshot, ranks, processes);
    stacks_report(snapshots, step);
    assert(stream && json_array_size(json_object_get(step, "stacks")) == 1);
    stacks_print(step, stream);
    fclose(stream);
    for (size_t i = 0; i < bytes; i++)
        assert(text[i] == '\n' || (text[i] >= ' ' && text[i] <= '~'));
    free(text);
    free(answer);
    json_decref(processes);
    json_decref(snapshots);
    json_decref(ranks);
    json_decref(step);
    return has_stack;
}
