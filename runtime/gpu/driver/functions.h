/* Turns a vendor's VENDOR_FUNCTIONS into `api`, with the types that its own header declares. */
#pragma once

#include <dlfcn.h>

/* In two steps, because a header may map a name to a later version of the function. */
#define TEXT_OF(name) #name
#define SYMBOL_OF(function) TEXT_OF(function)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a field */
#define DECLARE(field, function) __typeof__(function) *field;
#define LOOK_UP(field, function)                                                                   \
    if (!(api.field = dlsym(library, SYMBOL_OF(function))))                                        \
        missing = SYMBOL_OF(function);

static struct {
    VENDOR_FUNCTIONS(DECLARE)
} api;
static void *vendor_library;

static inline const char *vendor_bind(void *library)
{
    const char *missing = NULL;

    vendor_library = library;
    VENDOR_FUNCTIONS(LOOK_UP)
    return missing;
}
