/* Finds a module's file and opens it. */
#include "util/module.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

void *module_open(const char *file)
{
    static const char in_libgcoll;
    char path[PATH_MAX] = "";
    Dl_info own;

    if (dladdr(&in_libgcoll, &own))
        snprintf(path, sizeof(path), "%.*sgcoll/%s", (int)(basename(own.dli_fname) - own.dli_fname),
                 own.dli_fname, file);
    if (access(path, F_OK) != 0)
        snprintf(path, sizeof(path), GCOLL_MODULEDIR "/%s", file);
    return dlopen(path, RTLD_NOW);
}
