/* Keeps each thread's text for gcoll_last_error(). */
#include "core/last_error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "util/error.h"

const char *last_error_origin = "";

static _Thread_local char sentence[ERROR_TEXT_BYTES + 256];

void last_error_format(const char *format, ...)
{
    int used = snprintf(sentence, sizeof(sentence), "gcoll%s%s: ", *last_error_origin ? ", " : "",
                        last_error_origin);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(sentence + used, sizeof(sentence) - used, format, arguments);
    va_end(arguments);
}

int fail_in_system(const char *action)
{
    if (errno == EMFILE)
        return fail(GCOLL_ERR_SYSTEM, "cannot %s: too many open files; raise `ulimit -Hn`", action);
    return fail(GCOLL_ERR_SYSTEM, "cannot %s: %s", action, strerror(errno));
}

const char *gcoll_last_error(void)
{
    return sentence;
}
