/* Reads the small text files of /proc and /sys. Needs libc only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define ATTRIBUTE_BYTES 80

/* The path is a printf format. False, with `text` empty, if the file cannot be read. A long file is
 * truncated. */
bool machine_file_read(char *text, size_t text_bytes, const char *path_format, ...)
    __attribute__((format(printf, 3, 4)));

/* Reads the first line of a file into `text`, and returns `text`. */
static inline const char *attribute_read(const char *folder, const char *file,
                                         char text[ATTRIBUTE_BYTES])
{
    machine_file_read(text, ATTRIBUTE_BYTES, "%s/%s", folder, file);
    text[strcspn(text, "\n")] = '\0';
    return text;
}

/* Decimal, hexadecimal or fractional, as sysfs has all three. Gives `otherwise` if the file is
 * absent or empty, or the number is negative or absurd. */
static inline double attribute_number(const char *folder, const char *file, double otherwise)
{
    char text[ATTRIBUTE_BYTES];
    double number = strtod(attribute_read(folder, file, text), NULL);

    return *text && number >= 0 && number < UINT32_MAX ? number : otherwise;
}
