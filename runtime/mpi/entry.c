/* The functions that libgcoll-mpi exports. Each has its MPI name, and its PMPI name too: Fortran's
 * bindings and profilers call that one. See docs/architecture.md for the whole library. */
#include "mpi/collective.h"
#include "mpi/completion.h"
#include "mpi/library.h"
#include "mpi/persistent.h"
#include "mpi/world.h"

/* An initializer in functions.h names only what its collective has. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

/* NOLINTBEGIN(bugprone-macro-parentheses): these are lists of parameters and arguments. */
#define ENTRIES(name, parameters, arguments, service)                                              \
    static int name##_serve parameters                                                             \
    {                                                                                              \
        int result = library_is_served() ? service : LEFT_TO_MPI;                                  \
        return result == LEFT_TO_MPI ? real.name arguments : result;                               \
    }                                                                                              \
    __attribute__((visibility("default"))) int P##name parameters                                  \
    {                                                                                              \
        return name##_serve arguments;                                                             \
    }                                                                                              \
    __attribute__((visibility("default"))) int name parameters                                     \
    {                                                                                              \
        library_is_served();                                                                       \
        return wrappers.name ? wrappers.name arguments : name##_serve arguments;                   \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

MPI_DEFINED(ENTRIES)

/* GCC's AddressSanitizer ends a program in which any library is loaded before its own, unless told
 * otherwise. This one replaces nothing that it intercepts. */
#ifndef __SANITIZE_ADDRESS__
__attribute__((visibility("default"))) const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
#endif
