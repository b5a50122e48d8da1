/* The log of the library and the agent: whole lines on standard error, as many as GCOLL_LOG asks
 * for. A warning says that the step does worse than the user expects. `info` tells what was decided
 * and what failed, once for each. `debug` adds each connection and communicator. Nothing is logged
 * for a message or a call that succeeds. */
#pragma once

#include "util/bounds.h"

/* In the order of LOG_LEVELS. */
enum log_level {
    LEVEL_WARN,
    LEVEL_INFO,
    LEVEL_DEBUG
};

#define LOG_LEVELS "warn|info|debug"

struct log {
    int level;
    char origin[NODE_NAME_BYTES + 32]; /* such as "rank 3 on n1"; a warning names its own */
};

/* The level with this name, which may be NULL, or else `otherwise`. */
int log_level_find(const char *name, int otherwise);

void log_write(const struct log *log, enum log_level level, const char *format, ...)
    __attribute__((cold, format(printf, 3, 4)));
