/* Passes bytes between processes as a sealed memfd: a descriptor of anonymous memory that nobody
 * can change. */
#pragma once

#include <stddef.h>

struct bytes {
    void *data;
    size_t size;
};

/* These return -1 and set errno. */

/* A descriptor of a copy that nobody can change. */
int sealed_create(const char *name, const void *data, size_t size);

/* Maps `fd` for reading; EPROTO if its contents are smaller than `min_size`. */
int sealed_map(int fd, size_t min_size, struct bytes *bytes);

/* Accepts zeroed bytes. */
void sealed_unmap(struct bytes *bytes);
