/* cmocka, with what it needs first, and a check of error sentences. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "util/error.h"

static inline void assert_says(const struct error *error, const char *part)
{
    if (!strstr(error->text, part))
        fail_msg("'%s' is not in: %s", part, error->text);
}
