/* `gcoll status` shows which call each rank is in, and who waits for whom.
 *
 * Each agent gives a snapshot of its ranks' status pages; a `sighting` is one such snapshot as
 * JSON. For a job, srun runs `gcoll status --sightings` on every node to collect them. The asking
 * process then merges them into one report. */
#pragma once

#include <stdio.h>

#include "cli/cli.h"
#include "plan/json_at.h"
#include "util/sealed.h"

enum {
    ANY = -1
};

/* status_node.c: appends an object for each of the user's agents on this machine that matches. */
void status_sight_here(long job, long step, json_t *sightings);

/* status_node.c: the same for one agent's answer, which has at least a struct node_snapshot. */
void status_sight_snapshot(struct bytes bytes, long job, long step, json_t *sightings);

/* status_slurm.c: the same from all nodes of a job, which is named as Slurm's commands take it. */
void status_sight_job(const char *job, long step, int timeout_seconds, json_t *sightings);

/* status_command.c: what the command has printed by the deadline; the caller frees it. Its errors
 * pass through. */
char *status_command_output(const char *const *words, int timeout_seconds, bool *succeeded);

/* status_report.c: merges the sightings into the report that --json prints. */
json_t *status_report(const json_t *sightings);

/* status_print.c: prints the report as text. */
void status_print(const json_t *report, FILE *stream);
