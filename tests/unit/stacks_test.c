/* Which of a task's processes are ranks, and how their stacks are folded and ordered. */
#include <string.h>

#include "cli/cli.h"
#include "cli/stacks/stacks.h"
#include "tests/unit/step_fixture.h"

#define ONE_RANK "[{'rank':5}]"
#define TWO_WORKERS "[{'rank':4},{'rank':5}]"

void cli_fail(int status, const char *format, ...)
{
    (void)status, (void)format;
    abort();
}

static json_t *json_of(const char *quoted)
{
    char *text = strdup(quoted);

    for (char *c = text; (c = strchr(c, '\''));)
        *c = '"';
    json_t *json = json_loads(text, 0, NULL);

    assert_non_null(json);
    free(text);
    return json;
}

/* From words of the form FUNCTION:LIBRARY:LINE, the innermost first. */
static json_t *frames_of(const char *words)
{
    char *text = strdup(words), *rest = text;
    json_t *frames = json_array();

    for (char *word; (word = strsep(&rest, " "));) {
        const char *function = strsep(&word, ":"), *library = strsep(&word, ":");

        json_array_append_new(frames, json_pack("{s:s, s:s, s:i}", "function", function, "library",
                                                library ? library : "app", "line",
                                                word ? (int)strtol(word, NULL, 10) : 1));
    }
    free(text);
    return frames;
}

/* Each process has "in" for its stack, and its index for an ID. */
static void node_add(json_t *snapshots, const char *ranks_text, const char *processes_text)
{
    json_t *snapshot = json_of("{'node':'n1','stacks':{},'collectives':{}}"), *each;
    json_t *ranks = json_of(ranks_text), *processes = json_of(processes_text);
    json_t *defaults = json_of("{'parent':-1,'name':'app'}");
    size_t i;

    json_array_foreach (processes, i, each) {
        json_object_update_missing(each, defaults);
        json_object_set_new(each, "pid", json_integer((json_int_t)i));
        json_object_set_new(each, "native", frames_of(json_text_at(each, "in")));
    }
    stacks_add_task(snapshot, ranks, processes);
    json_array_append_new(snapshots, snapshot);
    json_decref(defaults);
    json_decref(ranks);
    json_decref(processes);
}

static void row_describe(const json_t *row, struct error *text)
{
    const json_t *each;
    size_t i;

    json_array_foreach (json_object_get(row, "ranks"), i, each)
        error_append(text, "%lld ", json_integer_value(each));
    error_append(text, "%s",
                 json_text_at(json_array_get(json_object_get(row, "frames"), 0), "function"));
}

/* `expected` has each row's ranks and innermost function, and those beneath it in brackets. */
static void rows_check(json_t *snapshots, const char *expected)
{
    json_t *step = json_object(), *row, *inner;
    struct error text = { "" };
    size_t i, j;

    stacks_report(snapshots, step);
    json_array_foreach (json_object_get(step, "stacks"), i, row) {
        error_append(&text, "%s", i ? ", " : "");
        row_describe(row, &text);
        json_array_foreach (json_object_get(row, "beneath"), j, inner) {
            error_append(&text, " [");
            row_describe(inner, &text);
            error_append(&text, "]");
        }
    }
    assert_string_equal(text.text, expected);
    json_decref(step);
    json_decref(snapshots);
}

static void task_check(const char *ranks, const char *processes, const char *expected)
{
    json_t *snapshots = json_array();

    node_add(snapshots, ranks, processes);
    rows_check(snapshots, expected);
}

static void a_tasks_program_is_its_rank(void **state)
{
    (void)state;
    task_check(ONE_RANK, "[{'in':'a','rank':0},{'in':'b','parent':0}]", "5 a [5 b]");
    task_check(ONE_RANK, "[{'in':'tee','cpu':1},{'in':'a','cpu':9}]", "5 a, tee");
    task_check(ONE_RANK, "[{'in':'a','name':'python3'},{'in':'monitor','cpu':9}]", "5 a, monitor");
    task_check("[{'rank':5,'pid':1,'attached':true}]", "[{'in':'profiler'},{'in':'a','parent':0}]",
               "5 a");
    task_check(ONE_RANK, "[{'in':'starter'},{'in':'a','parent':0,'name':'python3','cpu':9}]",
               "5 a");
    task_check(ONE_RANK, "[{'in':'a','cpu':9},{'in':'plot','parent':0,'name':'python3'}]",
               "5 a [5 plot]");
    task_check(ONE_RANK, "[]", "");
}

static void workers_have_the_numbers_that_their_program_gives_them(void **state)
{
    static const char launched[] =
        "[{'in':'torchrun'},{'in':'a','parent':0,'launched':true,'RANK':10,'LOCAL_RANK':0},"
        "{'in':'b','parent':0,'launched':true,'RANK':11,'LOCAL_RANK':1},"
        "{'in':'loader','parent':2,'launched':true,'RANK':11,'LOCAL_RANK':1}]";

    (void)state;
    task_check(ONE_RANK, launched, "10 a, 11 b [11 loader]");
    task_check(TWO_WORKERS, launched, "4 a, 5 b [5 loader]");
    task_check(ONE_RANK, "[{'in':'a','rank':2},{'in':'b','parent':0,'rank':3}]", "2 a, 3 b");
    /* One of mp.spawn's that cannot answer is still shown. */
    task_check(
        ONE_RANK,
        "[{'in':'spawn'},{'in':'a','parent':0,'rank':2},{'in':'b','parent':0,'stopped':true}]",
        "b, 2 a");
}

static void stacks_check(const char *const *stacks, const char *expected)
{
    json_t *snapshots = json_array();
    struct error ranks, processes;

    for (int rank = 0; stacks[rank]; rank++) {
        error_format(&ranks, "[{'rank':%d}]", rank);
        error_format(&processes, "[{'in':'%s'}]", stacks[rank]);
        node_add(snapshots, ranks.text, processes.text);
    }
    rows_check(snapshots, expected);
}

#define STACKS(...) ((const char *const[]){ __VA_ARGS__, NULL })

static void ranks_in_one_call_fold_to_what_they_share(void **state)
{
    (void)state;
    stacks_check(STACKS("poll progress MPI_Wait main", "spin MPI_Wait main", "read main",
                        "MPI_Wait:app:9 main"),
                 "2 read, 0 1 3 MPI_Wait");
    stacks_check(STACKS("sin:libm.so.6 solve:app:3 main", "solve:app:4 main"), "0 1 solve");
    /* The same call from another line is another place. */
    stacks_check(STACKS("MPI_Wait main:app:3", "MPI_Wait main:app:3", "MPI_Wait main:app:4"),
                 "2 MPI_Wait, 0 1 MPI_Wait");
}

static void of_equally_few_ranks_those_that_others_wait_for_come_first(void **state)
{
    (void)state;
    stacks_check(STACKS("gcoll_barrier main", "read main"), "1 read, 0 gcoll_barrier");
}

static void an_answer_gives_each_threads_frames_without_gcolls_own(void **state)
{
    char text[] = "Current thread 0x0000002a (most recent call first):\n"
                  "  File \"/x/_gcoll_stacks.py\", line 1 in answer\n\n"
                  "Thread 0x0000002b [worker] (most recent call first):\n"
                  "  File \"b.py\", line ??? in fetch\n\n"
                  "Thread 0x0000002c (most recent call first):\n"
                  "  File \"a\", line 1 in b.py\", line 7 in <module>\n"
                  "{\"rank\": 3, \"collectives\": []}\n";
    json_t *process = json_object();

    (void)state;
    python_answer_add(text, 0x2c, process);
    const json_t *frames = json_object_get(process, "python"), *frame = json_array_get(frames, 0);

    assert_int_equal(json_array_size(frames), 1);
    assert_string_equal(json_text_at(frame, "file"), "a\", line 1 in b.py");
    assert_string_equal(json_text_at(frame, "function"), "<module>");
    assert_int_equal(json_number_at(frame, "line"), 7);
    assert_int_equal(json_array_size(json_object_get(process, "threads")), 1);
    assert_int_equal(json_number_at(process, "rank"), 3);
    json_decref(process);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tasks_program_is_its_rank),
        cmocka_unit_test(workers_have_the_numbers_that_their_program_gives_them),
        cmocka_unit_test(ranks_in_one_call_fold_to_what_they_share),
        cmocka_unit_test(of_equally_few_ranks_those_that_others_wait_for_come_first),
        cmocka_unit_test(an_answer_gives_each_threads_frames_without_gcolls_own),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
