/* Finds a module's file and opens it. */
#include "util/module.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

void *module_open(const char *file, bool (*of_this_release)(void *module))
{
    static const char in_libgcoll;
    char beside[PATH_MAX] = "", installed[PATH_MAX];
    Dl_info own;

    if (dladdr(&in_libgcoll, &own))
        snprintf(beside, sizeof(beside), "%.*sgcoll/%s",
                 (int)(basename(own.dli_fname) - own.dli_fname), own.dli_fname, file);
    snprintf(installed, sizeof(installed), GCOLL_MODULEDIR "/%s", file);
    if (access(beside, F_OK) == 0) {
        void *module = dlopen(beside, RTLD_NOW);

        if ((module && of_this_release(module)) || access(installed, F_OK) != 0)
            return module;
    }
    return dlopen(installed, RTLD_NOW);
}
