/* Reads a small file of /proc or /sys with a single read(). */
#include "util/machine_file.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

bool machine_file_read(char *text, size_t text_bytes, const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;

    va_start(arguments, path_format);
    vsnprintf(path, sizeof(path), path_format, arguments);
    va_end(arguments);

    text[0] = '\0';
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    /* The kernel hands over such a file in one piece. */
    ssize_t length = read(fd, text, text_bytes - 1);
    close(fd);
    if (length < 0)
        return false;
    text[length] = '\0';
    return true;
}
