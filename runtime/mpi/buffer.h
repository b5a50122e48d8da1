/* A buffer of an MPI call, as the plain bytes that gcoll moves.
 *
 * Ranks may describe the same data by different types, so no rank can leave a call to MPI because
 * of its own type. gcoll uses the program's memory where the type is basic. Any other buffer is
 * staged: MPI packs it into memory of this library's, or unpacks it from there. */
#pragma once

#include "mpi/abi.h"

/* As the program gives it. */
struct operand {
    void *memory;
    mpi_handle type;
    int64_t count;                /* of each block, unless there are arrays */
    const void *counts, *offsets; /* by block */
    size_t entry_bytes;           /* of those arrays, or 0 */
};

struct buffer {
    struct operand given;
    int blocks; /* 0 if this rank does not use the buffer */
    const struct basic_type *basic;
    int64_t type_bytes;
    intptr_t extent;
    bool is_staged, owns_type;

    /* For gcoll, in bytes. */
    char *data;
    size_t bytes, block_bytes;
    size_t *counts, *offsets;
};

/* These return MPI_SUCCESS or an error class, and raise nothing. A buffer is closed either way. */

/* Gives LEFT_TO_MPI for arguments that are wrong, so that MPI raises its usual error. */
int buffer_open(struct buffer *buffer, const struct operand *given, int blocks);
int buffer_stage(struct buffer *buffer);

/* Lets the buffer outlive the program's handle of its type. */
int buffer_keep_type(struct buffer *buffer);

void buffer_close(struct buffer *buffer);

/* For a staged buffer. MPI raises these errors itself, on `comm`. */
int buffer_pack(const struct buffer *buffer, int first_block, int blocks, mpi_handle comm);
int buffer_unpack(const struct buffer *buffer, mpi_handle comm);

/* Only the fields that buffer_close() and gcoll read. */
static inline void buffer_init(struct buffer *buffer)
{
    buffer->blocks = 0;
    buffer->is_staged = buffer->owns_type = false;
    buffer->data = NULL;
    buffer->bytes = 0;
    buffer->counts = NULL;
}
