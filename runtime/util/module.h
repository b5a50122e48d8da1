/* Loading gcoll's own modules, which hold all code that needs more than libc. */
#pragma once

/* From gcoll/ beside libgcoll, so that both can be mounted anywhere in a container; else from where
 * it was installed. NULL leaves the cause in dlerror(). */
void *module_open(const char *file);
