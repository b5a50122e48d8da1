/* Loads a step's settings from all their sources. Later ones win: built-in defaults, gcoll.conf,
 * plugstack.conf, GCOLL_* variables, flags. */
#pragma once

#include <stdio.h>

#include "config/settings.h"

#define SITE_FILE_PATH GCOLL_SYSCONFDIR "/gcoll.conf"

/* `arguments` are those from plugstack.conf, a line each. */
int site_settings_load(struct settings *settings, const char *arguments, struct error *error);

/* Once all sources are applied: refuses an unknown algorithm, and a text that the step table would
 * have to cut. */
int site_settings_check(const struct settings *settings, struct error *error);

/* Applies this node's gcoll.conf, if it has one. */
int site_file_load(struct settings *settings, struct error *error);

/* Applies text in the format of gcoll.conf, up to its first error. `path` is for the message. */
int site_file_apply(struct settings *settings, FILE *file, const char *path, struct error *error);

/* Applies one NAME=VALUE from plugstack.conf. Ignores the keys of the site policy. */
int site_argument_apply(struct settings *settings, struct word argument, struct error *error);
