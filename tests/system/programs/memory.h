/* What the programs of test_memory.py share. */
#pragma once

#include <stdbool.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "check.h"

static inline void *allocated(size_t bytes)
{
    void *memory = NULL;

    OK(gcoll_alloc(bytes, &memory));
    return memory;
}

static inline bool holds_only(const void *memory, size_t bytes, int value)
{
    const unsigned char *start = memory;

    return bytes == 0 || (start[0] == value && memcmp(start, start + 1, bytes - 1) == 0);
}

/* For a program that defines process_vm_readv(), to see the library's calls. */
static inline ssize_t kernel_read(pid_t pid, const struct iovec *here, unsigned long here_count,
                                  const struct iovec *there, unsigned long there_count)
{
    return syscall(SYS_process_vm_readv, pid, here, here_count, there, there_count, 0UL);
}
