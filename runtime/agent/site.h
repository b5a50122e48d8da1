/* A step's settings, from all their sources. Later ones win: built-in, plugstack.conf, GCOLL_*
 * variables, flags. */
#pragma once

#include "step/settings.h"

/* `arguments` are those from plugstack.conf, a line each. */
int site_settings_load(struct settings *settings, const char *arguments, struct error *error);
