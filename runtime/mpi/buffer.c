/* Measures a call's buffers, and copies those that are staged. */
#include "mpi/buffer.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/param.h>

#include "mpi/library.h"

enum {
    PIECE_BYTES = 1 << 30
};

static int64_t entry_at(const struct operand *given, const void *array, int block)
{
    return given->entry_bytes == sizeof(int) ? ((const int *)array)[block]
                                             : ((const int64_t *)array)[block];
}

static int type_measure(struct buffer *buffer)
{
    mpi_handle type = buffer->given.type;
    struct basic_type *basic = basic_type_find(type);
    intptr_t lower;

    buffer->basic = basic;
    if (basic && (buffer->extent = buffer->type_bytes = basic->bytes))
        return MPI_SUCCESS;
    if (!type || type == abi.type_null ||
        real.MPI_Type_size_x(type, &buffer->type_bytes) != MPI_SUCCESS ||
        real.MPI_Type_get_extent(type, &lower, &buffer->extent) != MPI_SUCCESS)
        return LEFT_TO_MPI;
    if (basic)
        basic->bytes = (int)buffer->type_bytes;
    return MPI_SUCCESS;
}

/* An offset may be negative, so the data begins at the lowest block. */
static int blocks_measure(struct buffer *buffer)
{
    const struct operand *given = &buffer->given;
    int64_t lowest = INT64_MAX;

    if (!given->counts || !given->offsets)
        return LEFT_TO_MPI;
    if (!(buffer->counts = calloc(buffer->blocks, 2 * sizeof(size_t))))
        return abi.error_no_memory;
    buffer->offsets = buffer->counts + buffer->blocks;
    for (int i = 0; i < buffer->blocks; i++) {
        if (__builtin_mul_overflow(entry_at(given, given->counts, i), buffer->type_bytes,
                                   &buffer->counts[i]))
            return LEFT_TO_MPI;
        if (buffer->counts[i])
            lowest = MIN(lowest, entry_at(given, given->offsets, i));
    }
    for (int i = 0; i < buffer->blocks; i++) {
        if (buffer->counts[i])
            buffer->offsets[i] =
                (size_t)(entry_at(given, given->offsets, i) - lowest) * (size_t)buffer->type_bytes;
        buffer->bytes = MAX(buffer->bytes, buffer->offsets[i] + buffer->counts[i]);
    }
    if (buffer->bytes && buffer->data)
        buffer->data += lowest * buffer->type_bytes;
    return MPI_SUCCESS;
}

int buffer_open(struct buffer *buffer, const struct operand *given, int blocks)
{
    buffer->given = *given;
    buffer->given.type = handle_clean(given->type);
    buffer->blocks = blocks;
    buffer->data = given->memory;
    int result =
        given->count < 0 || given->memory == abi.in_place ? LEFT_TO_MPI : type_measure(buffer);

    if (result != MPI_SUCCESS)
        return result;
    if (given->entry_bytes)
        result = blocks_measure(buffer);
    else if (__builtin_mul_overflow(given->count, buffer->type_bytes, &buffer->block_bytes) ||
             __builtin_mul_overflow(buffer->block_bytes, blocks, &buffer->bytes))
        result = LEFT_TO_MPI;
    if (result != MPI_SUCCESS)
        return result;
    /* gcoll takes equal addresses for a call in place, so an empty buffer gets one of its own. */
    if (buffer->bytes == 0) {
        buffer->data = (char *)buffer;
        return MPI_SUCCESS;
    }
    return !buffer->basic ? buffer_stage(buffer) : buffer->data ? MPI_SUCCESS : LEFT_TO_MPI;
}

int buffer_stage(struct buffer *buffer)
{
    size_t end = 0;

    for (int i = 0; buffer->counts && i < buffer->blocks; i++) {
        buffer->offsets[i] = end;
        buffer->bytes = end += buffer->counts[i];
    }
    /* NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): no empty buffer is staged. */
    buffer->is_staged = (buffer->data = malloc(buffer->bytes)) != NULL;
    return buffer->is_staged ? MPI_SUCCESS : abi.error_no_memory;
}

int buffer_keep_type(struct buffer *buffer)
{
    mpi_handle copy = 0;

    if (!buffer->is_staged || buffer->basic)
        return MPI_SUCCESS;
    int result = real.MPI_Type_dup(buffer->given.type, &copy);

    buffer->owns_type = result == MPI_SUCCESS;
    buffer->given.type = copy;
    return result;
}

void buffer_close(struct buffer *buffer)
{
    if (buffer->owns_type)
        real.MPI_Type_free(&buffer->given.type);
    if (buffer->is_staged)
        free(buffer->data);
    if (buffer->counts)
        free(buffer->counts);
}

/* MPI_Pack counts bytes in an int, and Open MPI has no other. So a larger element is copied by a
 * collective of this rank alone, to or from a type of as many plain bytes. */
static int huge_element_copy(const struct buffer *buffer, char *memory, char *data, bool packs)
{
    static pthread_mutex_t self_lock = PTHREAD_MUTEX_INITIALIZER;
    int pieces = (int)howmany(buffer->type_bytes, PIECE_BYTES), lengths[pieces];
    mpi_handle type = buffer->given.type, plain = 0;
    intptr_t offsets[pieces];

    for (int i = 0; i < pieces; i++) {
        offsets[i] = (intptr_t)i * PIECE_BYTES;
        lengths[i] = (int)MIN(buffer->type_bytes - offsets[i], PIECE_BYTES);
    }
    int result = real.MPI_Type_create_hindexed(pieces, lengths, offsets, abi.byte, &plain);

    if (result != MPI_SUCCESS)
        return result;
    pthread_mutex_lock(&self_lock);
    if ((result = real.MPI_Type_commit(&plain)) == MPI_SUCCESS)
        result = packs ? real.MPI_Allgather(memory, 1, type, data, 1, plain, abi.comm_self)
                       : real.MPI_Allgather(data, 1, plain, memory, 1, type, abi.comm_self);
    pthread_mutex_unlock(&self_lock);
    real.MPI_Type_free(&plain);
    return result;
}

/* `index` counts extents from the buffer's start, which is NULL for MPI_BOTTOM. */
static int elements_copy(const struct buffer *buffer, int64_t index, int64_t count, char *data,
                         bool packs, mpi_handle comm)
{
    int64_t most = INT_MAX / buffer->type_bytes;
    int result = MPI_SUCCESS;

    while (count > 0 && result == MPI_SUCCESS) {
        char *memory = (char *)((intptr_t)buffer->given.memory + index * buffer->extent);
        int now = (int)MAX(MIN(count, most), 1), position = 0;
        int64_t bytes = now * buffer->type_bytes;

        if (most == 0)
            result = huge_element_copy(buffer, memory, data, packs);
        else if (packs)
            result =
                real.MPI_Pack(memory, now, buffer->given.type, data, (int)bytes, &position, comm);
        else
            result =
                real.MPI_Unpack(data, (int)bytes, &position, memory, now, buffer->given.type, comm);
        index += now;
        count -= now;
        data += bytes;
    }
    return result;
}

__attribute__((noinline)) static int blocks_copy(const struct buffer *buffer, int first, int blocks,
                                                 bool packs, mpi_handle comm)
{
    const struct operand *given = &buffer->given;
    int result = MPI_SUCCESS;

    if (!buffer->counts)
        return elements_copy(buffer, first * given->count, blocks * given->count,
                             buffer->data + first * buffer->block_bytes, packs, comm);
    for (int i = first; i < first + blocks && result == MPI_SUCCESS; i++)
        result = elements_copy(buffer, entry_at(given, given->offsets, i),
                               entry_at(given, given->counts, i), buffer->data + buffer->offsets[i],
                               packs, comm);
    return result;
}

int buffer_pack(const struct buffer *buffer, int first_block, int blocks, mpi_handle comm)
{
    return blocks_copy(buffer, first_block, blocks, true, comm);
}

int buffer_unpack(const struct buffer *buffer, mpi_handle comm)
{
    return blocks_copy(buffer, 0, buffer->blocks, false, comm);
}
