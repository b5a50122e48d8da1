/* Searches the dynamic linker's list of loaded libraries. */
#include "gpu/driver/loaded.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <string.h>

#include "util/text.h"

static int generation_note(struct dl_phdr_info *library, size_t size, void *generation)
{
    (void)size;
    *(unsigned long long *)generation = library->dlpi_adds;
    return 1;
}

unsigned long long loaded_generation(void)
{
    unsigned long long generation = 0;

    dl_iterate_phdr(generation_note, &generation);
    return generation;
}

struct search {
    const char *prefix;
    char path[PATH_MAX];
};

static int name_match(struct dl_phdr_info *library, size_t size, void *context)
{
    struct search *search = context;

    (void)size;
    text_copy(search->path, PATH_MAX, library->dlpi_name);
    return strncmp(basename(search->path), search->prefix, strlen(search->prefix)) == 0;
}

void *loaded_find(const char *prefix)
{
    struct search search = { .prefix = prefix };

    return dl_iterate_phdr(name_match, &search) ? dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD)
                                                : NULL;
}
