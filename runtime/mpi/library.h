/* The program's real MPI library. It is looked for at the first call, since Python loads it late.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "mpi/functions.h"

extern struct library {
    _Atomic enum {
        LIBRARY_UNSOUGHT,
        LIBRARY_PASSED_THROUGH, /* it is unknown, or the step has not asked for forwarding */
        LIBRARY_SERVED
    } state;
    void *handle;
    unsigned selection;        /* see proto/mpi_env.h */
    bool has_wrapped_requests; /* `wrappers` has one of MPI_COMPLETIONS */
} library;

/* The library's own functions, by their PMPI names. One that it lacks returns an error. */
extern struct mpi_functions real;

/* The MPI names of a profiler that the program links, which this library would otherwise hide; or
 * those of a library that is passed through. The others are NULL. */
extern struct mpi_functions wrappers;

void library_find(void);

/* The acquire pairs with the store in library_find(). */
static inline bool library_is_served(void)
{
    if (atomic_load_explicit(&library.state, memory_order_acquire) == LIBRARY_UNSOUGHT)
        library_find();
    return library.state == LIBRARY_SERVED;
}

/* Whether this process speaks for its step, as far as it can tell without MPI. */
bool task_is_first(void);
