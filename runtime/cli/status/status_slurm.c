/* Collects snapshots from all nodes of a job. It reaches them by a Slurm step of its own, so Slurm
 * decides who may ask. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/status/status.h"

enum {
    FLAG_BYTES = 48
};

/* srun cuts long lines, and gives each piece the label of its task. */
static void answers_join(char *output, long nodes, json_t *snapshots)
{
    struct answer {
        FILE *stream;
        char *text;
        size_t size;
    } *answers = calloc(nodes, sizeof(*answers));

    if (!answers)
        cli_fail(EXIT_FAILURE, "out of memory");
    for (char *line, *piece; (line = strsep(&output, "\n"));) {
        long task = strtol(line, &piece, 10);

        if (task < 0 || task >= nodes || strncmp(piece, ": ", 2) != 0)
            continue;
        struct answer *answer = &answers[task];

        if (answer->stream || (answer->stream = open_memstream(&answer->text, &answer->size)))
            fputs(piece + 2, answer->stream);
    }
    for (struct answer *answer = answers; answer < answers + nodes; answer++) {
        if (!answer->stream)
            continue;
        fclose(answer->stream);
        /* A site's TaskProlog may have printed first. */
        const char *start = strstr(answer->text, "[{\"job\":");
        json_t *more = start ? json_loads(start, JSON_DISABLE_EOF_CHECK, NULL) : NULL;

        json_array_extend(snapshots, more);
        json_decref(more);
        free(answer->text);
    }
    free(answers);
}

/* `name` is LEADER+COMPONENT in a heterogeneous job, which srun reaches only by its leader. */
static void nodes_ask(long job, struct word name, long nodes, long step, int timeout_seconds,
                      json_t *snapshots)
{
    char self[PATH_MAX], job_flag[FLAG_BYTES], node_flag[FLAG_BYTES], task_flag[FLAG_BYTES];
    char operand[FLAG_BYTES], group_flag[FLAG_BYTES] = "--quiet";
    struct word leader;
    bool succeeded;
    const char *const words[] = { "srun",
                                  job_flag,
                                  group_flag,
                                  node_flag,
                                  task_flag,
                                  "--ntasks-per-node=1",
                                  "--overlap",
                                  "--gcoll=off",
                                  "--mpi=none",
                                  "--kill-on-bad-exit=0",
                                  "--wait=0",
                                  "--chdir=/",
                                  "--job-name=gcoll-status",
                                  "--quiet",
                                  "--label",
                                  self,
                                  "status",
                                  "--snapshots",
                                  operand,
                                  NULL };

    if (!realpath("/proc/self/exe", self))
        cli_fail(EXIT_FAILURE, "cannot find the gcoll command's own path; mount /proc");
    snprintf(job_flag, sizeof(job_flag), "--jobid=%ld", job);
    if (word_split(&name, '+', &leader) && name.start) {
        snprintf(job_flag, sizeof(job_flag), "--jobid=%.*s", leader.length, leader.start);
        snprintf(group_flag, sizeof(group_flag), "--het-group=%.*s", name.length, name.start);
    }
    snprintf(node_flag, sizeof(node_flag), "--nodes=%ld", nodes);
    snprintf(task_flag, sizeof(task_flag), "--ntasks=%ld", nodes);
    snprintf(operand, sizeof(operand), step == ANY ? "%ld" : "%ld.%ld", job, step);
    char *output = status_command_output(words, timeout_seconds, &succeeded);

    answers_join(output, nodes, snapshots);
    free(output);
    if (!succeeded && json_array_size(snapshots) == 0)
        cli_fail(EXIT_FAILURE, "no node of job %ld has answered; see srun's errors above", job);
}

/* An array or a heterogeneous job is several jobs to Slurm. */
void status_ask_job(const char *job, long step, int timeout_seconds, json_t *snapshots)
{
    const char *const words[] = { "squeue", "--noheader", "--format=%A,%D,%U,%T,%i",
                                  "--jobs", job,          NULL };
    struct word name, state, fields[3], stopped_state = word_of("not in the queue");
    bool succeeded, any_runs = false;
    long id, nodes, owner;

    char *output = status_command_output(words, timeout_seconds, &succeeded);

    /* The name comes last, because that of an array's waiting elements may hold commas. */
    for (struct word rest = word_of(output); word_split(&rest, '\n', &name);) {
        if (!word_split(&name, ',', &fields[0]) || !word_to_number(fields[0], UINT32_MAX, &id) ||
            !word_split(&name, ',', &fields[1]) || !word_to_number(fields[1], MAX_NODES, &nodes) ||
            !word_split(&name, ',', &fields[2]) || !word_to_number(fields[2], UINT32_MAX, &owner) ||
            !word_split(&name, ',', &state))
            continue;
        if (owner != getuid())
            cli_fail(EXIT_FAILURE, "job %s belongs to another user; ask as its owner", job);
        any_runs |= word_is(state, "RUNNING");
        if (word_is(state, "RUNNING"))
            nodes_ask(id, name, nodes, step, timeout_seconds, snapshots);
        else
            stopped_state = state;
    }
    if (!any_runs)
        cli_fail(EXIT_FAILURE, "job %s is %.*s; name a running job, from `squeue`", job,
                 stopped_state.length, stopped_state.start);
    free(output);
}
