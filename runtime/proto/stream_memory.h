/* Where the pools of a node's streams lie: one for each rank, behind the shared memory of the same
 * epoch and in the same file. Pages that are never touched cost nothing. */
#pragma once

#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "proto/shared.h"
#include "proto/stream.h"

static inline size_t stream_pools_offset(int local_count)
{
    return roundup(shared_bytes(local_count), STREAM_POOL_FIRST_BYTES);
}

/* The size of the file, with pools as large as `ulimit -f` allows. */
static inline size_t stream_pools_end(int local_count)
{
    size_t start = stream_pools_offset(local_count), each = STREAM_POOL_MAX_BYTES;
    struct rlimit limit = { 0 };

    getrlimit(RLIMIT_FSIZE, &limit);
    while (each > STREAM_POOL_FIRST_BYTES && start + local_count * each > limit.rlim_cur)
        each /= 2;
    return start + local_count * each;
}

/* Maps one rank's pool. False with errno. */
static inline bool stream_pool_map(struct stream_pool *pool, int fd, int local_count, int local)
{
    size_t start = stream_pools_offset(local_count);
    struct stat status;

    if (fstat(fd, &status) < 0)
        return false;
    size_t each = (status.st_size - start) / local_count;
    void *base = mmap(NULL, STREAM_POOL_FIRST_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
                      (off_t)(start + local * each));

    *pool = stream_pool_of(base, each);
    return base != MAP_FAILED;
}
