/* The constants of the three ABIs: Open MPI's, MPICH's and the standard one of MPI 5. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "gcoll.h"
#include "mpi/functions.h"

/* The library writes an int handle into the start of a zeroed mpi_handle. */
#define ABI_FITS_MACHINE (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(void *) == 8)

enum abi_kind {
    ABI_OPEN_MPI,
    ABI_MPICH,
    ABI_STANDARD
};

extern struct abi {
    enum abi_kind kind;
    mpi_handle handle_mask;
    const void *in_place, *status_ignore;
    size_t status_bytes, error_offset; /* of MPI_Status, and of its MPI_ERROR */
    int error_request, error_truncate, error_other, error_in_status, error_no_memory;
    mpi_handle comm_world, comm_self, comm_null, type_null, byte, int32, int64, sum, min;
} abi;

/* A predefined type whose elements have no gaps. */
struct basic_type {
    enum {
        TYPE_SIGNED,
        TYPE_UNSIGNED,
        TYPE_REAL,
        TYPE_COMPLEX,
        TYPE_BYTE,
        TYPE_UNREDUCED
    } kind;
    _Atomic int
        bytes; /* 0 until first used, because asking MPI about a type that it lacks is fatal */
};

/* Fills in `abi`. False if the library has none of the three. Works before MPI_Init. */
bool abi_detect(void *library);

/* NULL for any other type. */
struct basic_type *basic_type_find(mpi_handle type);

/* False if gcoll lacks the reduction, or MPI does not define it for the type. `bytes` gets the size
 * of gcoll's element. */
bool reduction_translate(const struct basic_type *type, mpi_handle op, gcoll_type *own_type,
                         gcoll_op *own_op, size_t *bytes);

static inline mpi_handle handle_clean(mpi_handle handle)
{
    return handle & abi.handle_mask;
}

/* In an array of the program's. */
static inline void *handle_address(void *handles, int index)
{
    return (char *)handles + index * (abi.kind == ABI_MPICH ? sizeof(int) : sizeof(void *));
}

static inline mpi_handle handle_at(void *handles, int index)
{
    return abi.kind == ABI_MPICH ? ((uint32_t *)handles)[index] : ((mpi_handle *)handles)[index];
}
