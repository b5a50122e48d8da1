/* Searches and watches the dynamic linker's list of loaded libraries. */
#include "gpu/driver/loaded.h"

#include <dlfcn.h>
#include <limits.h>
#include <string.h>

#include "util/text.h"

static struct link_map *const restless = (struct link_map *)&restless;
struct link_map *const *loaded_watch = &restless;

static struct link_map *marked;

static int name_note(struct dl_phdr_info *library, size_t size, void *name)
{
    (void)size;
    text_copy(name, PATH_MAX, library->dlpi_name);
    return 0;
}

/* The handle is kept, so that the link stays valid. */
void loaded_mark(void)
{
    char name[PATH_MAX];

    if (marked)
        return;
    dl_iterate_phdr(name_note, name);
    void *handle = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);

    if (handle)
        dlinfo(handle, RTLD_DI_LINKMAP, &marked);
}

void loaded_rest(bool driverless)
{
    __atomic_store_n(&loaded_watch, driverless && marked ? &marked->l_next : &restless,
                     __ATOMIC_RELAXED);
}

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

    name_note(library, size, search->path);
    return strncmp(basename(search->path), search->prefix, strlen(search->prefix)) == 0;
}

void *loaded_find(const char *prefix)
{
    struct search search = { .prefix = prefix };

    return dl_iterate_phdr(name_match, &search) ? dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD)
                                                : NULL;
}
