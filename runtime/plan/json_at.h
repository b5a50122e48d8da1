/* Shorthands for the fields of Jansson objects, for the code that makes and prints reports. */
#pragma once

#include <jansson.h>

#include "util/error.h"
#include "util/text.h"

/* For names from programs and other machines, which may hold any bytes: all but printable ASCII is
 * replaced. NULL gives null. */
static inline json_t *json_plain(const char *text)
{
    char plain[ERROR_TEXT_BYTES];

    if (!text)
        return json_null();
    text_copy(plain, sizeof(plain), text);
    text_make_plain(plain, sizeof(plain));
    return json_string(plain);
}

static inline json_int_t json_number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

/* Never NULL. */
static inline const char *json_text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : "";
}

/* The array under `key`. Adds an empty array if there is none. */
static inline json_t *json_array_at(json_t *object, const char *key)
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, json_array());
    return json_object_get(object, key);
}
