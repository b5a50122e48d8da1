/* Finds the real MPI library among the loaded objects, and its functions. */
#include "mpi/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "mpi/abi.h"
#include "mpi/weak.h"
#include "proto/message.h"
#include "proto/mpi_env.h"
#include "proto/worker.h"

enum {
    ERROR_IN_ANY_ABI = 13 /* MPI_ERR_UNKNOWN or MPI_ERR_ARG */
};

struct library library;
struct mpi_functions real, wrappers;

static int function_is_missing(void)
{
    return ERROR_IN_ANY_ABI;
}

static Dl_info object_of(const void *address)
{
    Dl_info object = { 0 };

    dladdr(address, &object);
    return object;
}

struct search {
    int index;
    char path[PATH_MAX];
};

static int path_note(struct dl_phdr_info *object, size_t size, void *context)
{
    struct search *search = context;

    (void)size;
    text_copy(search->path, sizeof(search->path), object->dlpi_name);
    return search->index-- == 0;
}

/* Also searches what was loaded with RTLD_LOCAL. dlopen() must not be called from path_note(). */
static void *definition_find(const char *name)
{
    void *found = dlsym(RTLD_NEXT, name);
    struct search search = { 0 };

    for (int i = 1; !found && (search.index = i, dl_iterate_phdr(path_note, &search)); i++) {
        void *object = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);

        found = object ? dlsym(object, name) : NULL;
        if (object_of(found).dli_fbase == object_of(&library).dli_fbase)
            found = NULL;
        if (object)
            dlclose(object);
    }
    return found;
}

static void *next_find(const char *name)
{
    void *next = dlsym(RTLD_NEXT, name);

    return next || !library.handle ? next : dlsym(library.handle, name);
}

/* A serial code's stubs have no PMPI names. */
static void *real_find(const char *shifted_name)
{
    void *found = next_find(shifted_name);

    if (!found)
        found = next_find(shifted_name + 1);
    return found ? found : (void *)function_is_missing;
}

static void *wrapper_find(const char *name, const void *own, bool is_served)
{
    void *next = next_find(name);

    return is_served && object_of(next).dli_fbase == object_of(own).dli_fbase ? NULL : next;
}

static void functions_find(bool is_served)
{
#define REAL_FIND(name, ...) *(void **)&real.name = real_find("P" #name);
#define WRAPPER_FIND(name, ...)                                                                    \
    *(void **)&wrappers.name = wrapper_find(#name, (void *)real.name, is_served);
#define WRAPPER_NOTE(name, ...) library.has_wrapped_requests |= wrappers.name != NULL;
    MPI_CALLED(REAL_FIND)
    MPI_DEFINED(REAL_FIND)
    MPI_DEFINED(WRAPPER_FIND)
    MPI_COMPLETIONS(WRAPPER_NOTE)
}

bool task_is_first(void)
{
    struct word rank = worker_variable(RANK_VARIABLE);

    return !rank.start || word_is(rank, "0");
}

static void library_open(void)
{
    const char *text = getenv(MPI_SELECTION_VARIABLE);
    void *init = definition_find("PMPI_Init");
    const char *path = object_of(init ? init : definition_find("MPI_Init")).dli_fname;
    long selection = 0;

    if (text && word_to_number(word_of(text), INT_MAX, &selection))
        library.selection = (unsigned)selection;
    library.handle = path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    bool is_served = library.selection && init && library.handle && abi_detect(library.handle);

    if (library.selection && library.handle && !is_served && task_is_first())
        dprintf(STDERR_FILENO,
                "gcoll: warning: --gcoll-mpi is off, because %s has neither Open MPI's, MPICH's "
                "nor the standard ABI\n",
                path);
    functions_find(is_served);
    weak_references_clear(library.handle);
    dlerror(); /* The program must not find this library's failed searches there. */
    if (library.handle)
        library.state = is_served ? LIBRARY_SERVED : LIBRARY_PASSED_THROUGH;
}

/* A program may probe for MPI before it loads one, so a search that finds none is repeated. */
__attribute__((cold, noinline)) void library_find(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    pthread_mutex_lock(&lock);
    if (library.state == LIBRARY_UNSOUGHT)
        library_open();
    pthread_mutex_unlock(&lock);
}
