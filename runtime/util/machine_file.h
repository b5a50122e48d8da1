/* Reads the small text files of /proc and /sys. Needs libc only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The path is a printf format. False, with `text` empty, if the file cannot be read. A long file is
 * truncated. */
bool machine_file_read(char *text, size_t text_bytes, const char *path_format, ...)
    __attribute__((format(printf, 3, 4)));
