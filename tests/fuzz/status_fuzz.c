/* What squeue and then srun print for `gcoll status`, with a NUL between, through to the report. */
#include <setjmp.h>
#include <stdarg.h>
#include <unistd.h>

#include "cli/status/status.h"
#include "tests/fuzz/fuzz.h"

enum {
    MAX_REPORTED_RANKS = 64 /* the report has an object for each, so more only take time */
};

static const char *squeue_says, *srun_says;
static char *squeue_output;
static jmp_buf failed;

void fuzz_seeds(void)
{
    static const char *const queues[] = { "7,2,1000,RUNNING,7\n", "8,2,1000,RUNNING,7+1\r\n",
                                          "9,1,1000,PENDING,7_[2,4]\n7,2,0,RUNNING,7_1\n" };
    static const char answers[] =
        "0: prolog\n0: [{\"job\":7,\"step\":0,\"size\":4,\"node\":\"n1\",\"ranks\":[{\"rank\":0,\n"
        "1: [{\"job\":7,\"step\":0,\"size\":4,\"node\":\"n2\",\"ranks\":[{\"rank\":1,\"pid\":6,"
        "\"state\":\"stopped\",\"programs\":1,\"whole\":true,\"started\":{\"a\":2},\"call\":null},"
        "{\"rank\":2,\"call\":{\"call\":\"recv\",\"place\":0,\"awaited\":1}}],"
        "\"stacks\":{\"k\":{\"frames\":[{}],\"processes\":[{\"rank\":1}],\"beneath\":{\"k\":{}}}}}]"
        "\n"
        "0: \"pid\":5,\"programs\":1,\"started\":{\"a\":3},\"call\":{\"comm\":\"a\",\"call\":"
        "\"barrier\",\"number\":3,\"place\":3,\"seconds\":1.5,\"awaited\":1,\"members\":\"0-3\"}}],"
        "\"stacks\":{\"k\":{\"frames\":[{}],\"beneath\":{}}},\"collectives\":{\"k\":{}}}]\n";

    for (size_t i = 0; i < COUNT_OF(queues); i++) {
        seed_append(queues[i], strlen(queues[i]) + 1);
        seed_append(answers, strlen(answers));
        seed_end();
    }
}

/* So that the seeds are the same for every user. */
uid_t getuid(void)
{
    return 1000;
}

void cli_fail(int status, const char *format, ...)
{
    struct error text;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text.text, sizeof(text.text), format, arguments);
    va_end(arguments);
    assert(status == EXIT_FAILURE);
    free(squeue_output);
    longjmp(failed, 1);
}

char *status_command_output(const char *const *words, int timeout_seconds, bool *succeeded)
{
    (void)timeout_seconds;
    *succeeded = *srun_says;
    if (!strcmp(words[0], "squeue"))
        return squeue_output = text_of(squeue_says, strlen(squeue_says));
    if (!strcmp(words[1], "--version"))
        return strdup("slurm 23.11.1\n");
    /* Nothing that squeue says may become the command. */
    for (words++; strncmp(*words, "--", 2) == 0; words++)
        text_touch(*words);
    assert(!strcmp(words[1], "status"));
    return text_of(srun_says, strlen(srun_says));
}

static bool report_check(const json_t *snapshots)
{
    const json_t *each;
    char *text;
    size_t i, bytes;

    json_array_foreach (snapshots, i, each)
        if ((uint32_t)json_number_at(each, "size") > MAX_REPORTED_RANKS)
            return false;
    json_t *report = status_report(snapshots), *steps = json_object_get(report, "steps");
    FILE *stream = open_memstream(&text, &bytes);
    bool any = json_array_size(steps) > 0;

    assert(stream && any == (json_array_size(snapshots) > 0));
    json_array_foreach (steps, i, each) {
        const json_t *rank;
        size_t number;

        json_array_foreach (json_object_get(each, "ranks"), number, rank)
            assert(json_number_at(rank, "rank") == (json_int_t)number);
    }
    status_print(report, stream);
    fclose(stream);
    assert(any == (bytes > 0));
    free(text);
    json_decref(report);
    return any;
}

static bool job_answers(json_t *snapshots)
{
    if (setjmp(failed))
        return false;
    status_ask_job("7", (struct question){ ANY, 1, true }, snapshots);
    return true;
}

bool fuzz_input(void *data, size_t size)
{
    char *first = text_of(data, size);
    size_t used = strlen(first) + (strlen(first) < size);
    char *second = text_of((char *)data + used, size - used);
    json_t *snapshots = json_array();

    squeue_says = first;
    srun_says = second;
    bool reported = job_answers(snapshots) && report_check(snapshots);

    json_decref(snapshots);
    free(first);
    free(second);
    return reported;
}
