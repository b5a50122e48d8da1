/* gcoll status: each node copies its ranks' activity, and one place works out who waits for whom.
 */
#pragma once

#include <stdio.h>

#include "cli/cli.h"

enum {
    ANY = -1
};

/* status_node.c: appends an object for each of the user's agents on this machine that matches. */
void status_sight_here(long job, long step, json_t *sightings);

/* status_slurm.c: the same from all nodes of a job, which is named as Slurm's commands take it. */
void status_sight_job(const char *job, long step, int timeout_seconds, json_t *sightings);

/* status_report.c: the public form. */
json_t *status_report(const json_t *sightings);

/* status_print.c */
void status_print(const json_t *report, FILE *stream);

static inline json_int_t json_number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

/* Never NULL. */
static inline const char *json_text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : "";
}
