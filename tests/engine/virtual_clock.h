/* The time that the engine and the agents see. It moves only when a test sets it. The linker sends
 * calls of clock_gettime() here: see engine.am. */
#pragma once

#include <stdint.h>

#define NEVER INT64_MAX

enum {
    MS = 1000000 /* in nanoseconds */
};

extern int64_t virtual_ns;
