/* Passes bytes between processes as a sealed memfd: a descriptor of anonymous memory that nobody
 * can change. */
#pragma once

#include <stdio.h>

struct bytes {
    void *data;
    size_t size;
};

/* A stream that collects what is written in `bytes`. NULL without memory. */
static inline FILE *bytes_open(struct bytes *bytes)
{
    return open_memstream((char **)&bytes->data, &bytes->size);
}

/* These return -1 and set errno. */

/* A descriptor of a copy that nobody can change. */
int sealed_create(const char *name, const void *data, size_t size);

/* Likewise of what a stream of bytes_open() has collected. Closes the stream and frees the bytes.
 */
int bytes_seal(const char *name, FILE *stream, struct bytes *bytes);

/* Maps `fd` for reading; EPROTO if its contents are smaller than `min_size`. */
int sealed_map(int fd, size_t min_size, struct bytes *bytes);

/* Accepts zeroed bytes. */
void sealed_unmap(struct bytes *bytes);
