/* How the library returns an error: fail() sets the text of gcoll_last_error() and gives the
 * code. */
#pragma once

#include "gcoll.h"

/* The process's rank, as in "rank 3 on n1", with which every text begins. It is not a context's,
 * because a call with a NULL argument has none. */
extern const char *last_error_origin;

/* "cannot ACTION", with errno's cause. */
int fail_in_system(const char *action);

/* Sets this thread's gcoll_last_error(). */
void last_error_format(const char *format, ...) __attribute__((cold, format(printf, 1, 2)));

#define fail(code, ...) (last_error_format(__VA_ARGS__), (code))
#define fail_for_memory() fail(GCOLL_ERR_SYSTEM, "out of memory; ask Slurm for more with --mem")
#define fail_for_null(function, what)                                                              \
    fail(GCOLL_ERR_ARGUMENT, "%s: %s is NULL; check the call that should have set it", function,   \
         what)
