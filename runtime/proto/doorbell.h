/* Doorbells, which wake a sleeping rank. A doorbell is a Unix datagram socket of the rank's own,
 * whose address is in the node's shared memory. So a ring wakes one rank, a process needs one
 * descriptor however many ranks it rings, and none is passed between processes. */
#pragma once

#include <stdint.h>

struct doorbell {
    char name[8];                /* abstract, and chosen by the kernel */
    _Atomic uint32_t name_bytes; /* 0 until it is open */
    /* Any process can send to the name, so the kernel drops what does not start with this. */
    uint32_t key[2];
};

/* These return -1 and set errno. */

/* Returns the socket, which is readable once rung, and can ring others. With NULL it only rings. */
int doorbell_open(struct doorbell *doorbell);

/* Never blocks. A rank counts as rung if it has yet to come, has gone, or has rings to take. */
int doorbell_ring(int fd, const struct doorbell *doorbell);

/* Takes the rings that have come. */
void doorbell_clear(int fd);
