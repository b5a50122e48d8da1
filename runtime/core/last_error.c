/* Keeps each thread's text for gcoll_last_error(). */
#include "core/last_error.h"

#include <stdarg.h>
#include <stdio.h>

#include "core/runtime.h"

static _Thread_local char sentence[ERROR_TEXT_BYTES + 256];

void last_error_format(const char *format, ...)
{
    int used = runtime.table
                   ? snprintf(sentence, sizeof(sentence), "gcoll, rank %d on %s: ", runtime.rank,
                              node_name_of(runtime.rank))
                   : snprintf(sentence, sizeof(sentence), "gcoll: ");
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(sentence + used, sizeof(sentence) - used, format, arguments);
    va_end(arguments);
}

const char *gcoll_last_error(void)
{
    return sentence;
}
