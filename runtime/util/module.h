/* Loading gcoll's own modules, which hold all code that needs more than libc. */
#pragma once

#include "util/error.h"

enum {
    MODULE_RELEASE_BYTES = 16
};

/* Gives the structure that the module exports as `symbol`, which must begin with this release's
 * number. The file in gcoll/ beside libgcoll comes first, so that both can be mounted anywhere in a
 * container. If that will not do, the installed one is tried. NULL leaves a phrase in `error`. */
const void *module_load(const char *file, const char *symbol, struct error *error);
