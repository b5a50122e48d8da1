/* Shorthands for reading the fields of Jansson objects, for the code that prints reports. */
#pragma once

#include <jansson.h>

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
