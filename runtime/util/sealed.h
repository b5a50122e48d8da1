/* Bytes that travel between processes as a descriptor of nameless memory. */
#pragma once

#include <stddef.h>

struct bytes {
    void *data;
    size_t size;
};

/* These return -1 and set errno. */

/* A descriptor of a copy that nobody can change. */
int sealed_create(const char *name, const void *data, size_t size);

/* Maps it for reading; EPROTO if it is smaller than `min_size`. */
int sealed_map(int fd, size_t min_size, struct bytes *bytes);

/* Accepts zeroed bytes. */
void sealed_unmap(struct bytes *bytes);
