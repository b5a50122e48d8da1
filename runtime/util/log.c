/* Formats a line of the log, and writes it in one piece, so that the lines of ranks do not mix. */
#include "util/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "util/error.h"
#include "util/text.h"

static const char *const names[] = { "warn", "info", "debug" };

int log_level_find(const char *name, int otherwise)
{
    for (int level = LEVEL_WARN; name && level <= LEVEL_DEBUG; level++)
        if (word_is(word_of(name), names[level]))
            return level;
    return otherwise;
}

void log_write(const struct log *log, enum log_level level, const char *format, ...)
{
    char text[2 * ERROR_TEXT_BYTES];
    int cause = errno;
    va_list arguments;

    if ((int)level > log->level)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    /* From glibc 2.37, fprintf writes to stderr in pieces of 128 bytes. */
    if (level == LEVEL_WARN)
        dprintf(STDERR_FILENO, "gcoll: warning: %s\n", text);
    else
        dprintf(STDERR_FILENO, "gcoll: %s: %s: %s\n", names[level], log->origin, text);
    errno = cause;
}
