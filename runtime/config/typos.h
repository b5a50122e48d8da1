/* Recognises slips in what the user typed, so that a message can say what was probably meant. */
#pragma once

#include "config/settings.h"

/* A search for the real name that is nearest to a typed one. Start with only `typed` set. */
struct nearest {
    struct word typed;
    const char *name; /* NULL while no name is near enough to have been meant */
    int distance;
};

void nearest_consider(struct nearest *nearest, const char *name);

/* The name of the setting that was probably meant, or NULL. */
const char *setting_nearest(struct word typed);

/* Whether NAME=VALUE from the environment is a GCOLL_ variable that nothing reads, but that is near
 * one that gcoll does. Others, such as a site's GCOLL_ROOT, are none of gcoll's business. */
bool variable_is_misspelt(const char *assignment, struct error *warning);

/* Fails if `next` is no program, but the optional value of the word before it, as in
 * `--gcoll-report json`. */
int detached_value_check(const char *option, const char *next, struct error *error);
