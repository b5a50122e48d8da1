/* Collects snapshots from all nodes of a job. It reaches them by a Slurm step of its own, so Slurm
 * decides who may ask. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/status/status.h"

/* The name comes last, because that of an array's waiting elements may hold commas. */
#define QUEUE_FORMAT "--format=%A,%D,%U,%T,%i"

enum {
    FLAG_BYTES = 48,
    FIRST_RELEASE_WITH_NO_VNI = 2311,
    MAX_JOBS_ASKED = 16
};

/* A line of squeue's. */
struct job {
    long id, nodes, owner;
    struct word state;
    struct word name; /* LEADER+COMPONENT in a heterogeneous job */
};

static char *slurm_output(const char *const *words, int timeout_seconds, bool *succeeded)
{
    char *output = status_command_output(words, timeout_seconds, succeeded);

    if (!output)
        cli_fail(EXIT_FAILURE, "cannot run %s; put Slurm's commands on PATH", words[0]);
    return output;
}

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

/* On Slingshot, each step with a VNI takes a share of the NICs, of which the job may have left
 * none. Other networks ignore the option, but Slingshot's plugin in Slurm 23.02.0 refuses it. */
const char *status_network_flag(int timeout_seconds)
{
    bool succeeded;
    char *version = status_command_output((const char *const[]){ "srun", "--version", NULL },
                                          timeout_seconds, &succeeded);
    char *end = NULL;
    long year = version ? strtol(version + strcspn(version, "0123456789"), &end, 10) % 100 : 0;
    long month = end && *end == '.' ? strtol(end + 1, NULL, 10) % 100 : 0;

    free(version);
    return year * 100 + month >= FIRST_RELEASE_WITH_NO_VNI ? "--network=no_vni" : "--quiet";
}

/* False if srun has failed and no node has answered. */
static bool nodes_ask(struct job job, struct question question, json_t *snapshots)
{
    char self[PATH_MAX], job_flag[FLAG_BYTES], node_flag[FLAG_BYTES], task_flag[FLAG_BYTES];
    char operand[FLAG_BYTES], timeout_flag[FLAG_BYTES], group_flag[FLAG_BYTES] = "--quiet";
    size_t before = json_array_size(snapshots);
    struct word leader;
    bool succeeded;
    const char *const words[] = { "srun",
                                  job_flag,
                                  group_flag,
                                  node_flag,
                                  task_flag,
                                  status_network_flag(question.timeout_seconds),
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
                                  timeout_flag,
                                  operand,
                                  question.stacks ? "--stacks" : NULL,
                                  NULL };

    if (!realpath("/proc/self/exe", self))
        cli_fail(EXIT_FAILURE, "cannot find the gcoll command's own path; mount /proc");
    snprintf(job_flag, sizeof(job_flag), "--jobid=%ld", job.id);
    /* srun reaches a component only by its leader. */
    if (word_split(&job.name, '+', &leader) && job.name.start) {
        snprintf(job_flag, sizeof(job_flag), "--jobid=%.*s", leader.length, leader.start);
        snprintf(group_flag, sizeof(group_flag), "--het-group=%.*s", job.name.length,
                 job.name.start);
    }
    snprintf(node_flag, sizeof(node_flag), "--nodes=%ld", job.nodes);
    snprintf(task_flag, sizeof(task_flag), "--ntasks=%ld", job.nodes);
    snprintf(timeout_flag, sizeof(timeout_flag), "--timeout=%d", question.timeout_seconds);
    snprintf(operand, sizeof(operand), question.step == ANY ? "%ld" : "%ld.%ld", job.id,
             question.step);
    char *output = slurm_output(words, question.timeout_seconds, &succeeded);

    answers_join(output, job.nodes, snapshots);
    free(output);
    return succeeded || json_array_size(snapshots) > before;
}

/* Takes the next job from squeue's output. */
static bool job_next(struct word *rest, struct job *job)
{
    struct word fields[3];

    while (word_split(rest, '\n', &job->name))
        if (word_split(&job->name, ',', &fields[0]) &&
            word_to_number(fields[0], UINT32_MAX, &job->id) &&
            word_split(&job->name, ',', &fields[1]) &&
            word_to_number(fields[1], MAX_NODES, &job->nodes) &&
            word_split(&job->name, ',', &fields[2]) &&
            word_to_number(fields[2], UINT32_MAX, &job->owner) &&
            word_split(&job->name, ',', &job->state))
            return true;
    return false;
}

/* An array or a heterogeneous job is several jobs to Slurm. */
void status_ask_job(const char *name, struct question question, json_t *snapshots)
{
    const char *const words[] = { "squeue", "--noheader", QUEUE_FORMAT, "--jobs", name, NULL };
    struct word stopped_state = word_of("not in the queue");
    bool succeeded, any_runs = false;
    char *output = slurm_output(words, question.timeout_seconds, &succeeded);
    struct job job;

    for (struct word rest = word_of(output); job_next(&rest, &job);) {
        if (job.owner != getuid())
            cli_fail(EXIT_FAILURE, "job %s belongs to another user; ask as its owner", name);
        any_runs |= word_is(job.state, "RUNNING");
        if (!word_is(job.state, "RUNNING"))
            stopped_state = job.state;
        else if (!nodes_ask(job, question, snapshots) && json_array_size(snapshots) == 0)
            cli_fail(EXIT_FAILURE, "no node of job %ld has answered; see srun's errors above",
                     job.id);
    }
    if (!any_runs)
        cli_fail(EXIT_FAILURE, "job %s is %.*s; name a running job, from `squeue`", name,
                 stopped_state.length, stopped_state.start);
    free(output);
}

/* A job may end meanwhile, which must not hide the others. */
void status_ask_own_jobs(struct question question, json_t *snapshots)
{
    char user_flag[FLAG_BYTES];
    const char *const words[] = { "squeue",           "--noheader", QUEUE_FORMAT, "--all",
                                  "--states=RUNNING", "--sort=-S",  user_flag,    NULL };
    bool succeeded;
    struct job job;
    int count = 0;

    snprintf(user_flag, sizeof(user_flag), "--user=%u", getuid());
    char *output = status_command_output(words, question.timeout_seconds, &succeeded);

    for (struct word rest = word_of(output ? output : ""); job_next(&rest, &job);)
        if (++count <= MAX_JOBS_ASKED && !nodes_ask(job, question, snapshots))
            fprintf(stderr, "gcoll: no node of job %ld has answered\n", job.id);
    if (count > MAX_JOBS_ASKED)
        fprintf(stderr,
                "gcoll: only the newest %d of your %d running jobs were asked; name any other\n",
                MAX_JOBS_ASKED, count);
    free(output);
}
