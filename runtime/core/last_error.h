/* How the library returns an error: fail() sets the text of gcoll_last_error() and gives the
 * code. */
#pragma once

/* Sets this thread's gcoll_last_error(), and adds which rank and node this is. */
void last_error_format(const char *format, ...) __attribute__((cold, format(printf, 1, 2)));

#define fail(code, ...) (last_error_format(__VA_ARGS__), (code))
#define fail_for_memory() fail(GCOLL_ERR_SYSTEM, "out of memory; ask Slurm for more with --mem")
#define fail_for_null(function, what)                                                              \
    fail(GCOLL_ERR_ARGUMENT, "%s: %s is NULL; check the call that should have set it", function,   \
         what)
