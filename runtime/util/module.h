/* Loading gcoll's own modules, which hold all code that needs more than libc. */
#pragma once

#include <stdbool.h>

/* Opens the file in gcoll/ beside libgcoll, so that both can be mounted anywhere in a container. If
 * that does not load, or is not `of_this_release`, the installed one is preferred. NULL leaves the
 * cause in dlerror(). */
void *module_open(const char *file, bool (*of_this_release)(void *module));
