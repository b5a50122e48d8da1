/* Finds a module's file and opens it. */
#include "util/module.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const void *path_load(const char *path, const char *symbol, struct error *error)
{
    void *module = dlopen(path, RTLD_NOW);
    const char *release = module ? dlsym(module, symbol) : NULL;

    if (release && strncmp(release, PACKAGE_VERSION, MODULE_RELEASE_BYTES) == 0)
        return release;
    if (release)
        error_format(error, "%s is of another release than libgcoll " PACKAGE_VERSION, path);
    else
        error_format(error, "%s", dlerror());
    return NULL;
}

const void *module_load(const char *file, const char *symbol, struct error *error)
{
    static const char in_libgcoll;
    char beside[PATH_MAX] = "", installed[PATH_MAX];
    Dl_info own;

    if (dladdr(&in_libgcoll, &own))
        snprintf(beside, sizeof(beside), "%.*sgcoll/%s",
                 (int)(basename(own.dli_fname) - own.dli_fname), own.dli_fname, file);
    snprintf(installed, sizeof(installed), GCOLL_MODULEDIR "/%s", file);
    if (access(beside, F_OK) == 0) {
        const void *loaded = path_load(beside, symbol, error);

        if (loaded || access(installed, F_OK) != 0)
            return loaded;
    }
    return path_load(installed, symbol, error);
}
