/* `gcoll status` shows which call each rank is in, and who waits for whom.
 *
 * Each agent gives a snapshot of its ranks' status pages, which this command turns into JSON. For a
 * job, srun runs `gcoll status --snapshots` on every node to collect them. The asking process then
 * merges them into one report. */
#pragma once

#include <stdio.h>

#include "cli/cli.h"
#include "plan/json_at.h"
#include "util/sealed.h"

enum {
    ANY = -1
};

struct question {
    long step; /* or ANY */
    int timeout_seconds;
    bool stacks;
};

/* status_node.c: appends an object for each of the user's agents on this machine that matches. */
void status_ask_here(long job, long step, json_t *snapshots);

/* status_node.c: the same for one agent's answer, which has at least a struct node_snapshot. */
void status_snapshot_add(struct bytes bytes, long job, long step, json_t *snapshots);

/* status_slurm.c: the same from all nodes of a job, which is named as Slurm's commands take it. */
void status_ask_job(const char *job, struct question question, json_t *snapshots);

/* status_slurm.c: the same for the user's running jobs, if this machine has Slurm's commands. */
void status_ask_own_jobs(struct question question, json_t *snapshots);

/* status_slurm.c: the option of srun for a step that needs no fabric, or one that does nothing. */
const char *status_network_flag(int timeout_seconds);

/* status_command.c: what the command has printed by the deadline; the caller frees it. Its errors
 * pass through. NULL if there is no such command. */
char *status_command_output(const char *const *words, int timeout_seconds, bool *succeeded);

/* status_report.c: merges the snapshots into the report that --json prints. */
json_t *status_report(const json_t *snapshots);

/* status_print.c: prints the report as text. */
void status_print(const json_t *report, FILE *stream);
