/* A double of NCCL and RCCL. Ranks meet in a file in DOUBLE_NCCL_DIR. A send ends only when it has
 * been received, and must have its receive's size. With NCCL_NET_PLUGIN, the data goes through that
 * plugin. DOUBLE_FAIL takes `init`, `die`, `hang`, `slow` and `late`. With DOUBLE_RECONNECT=1,
 * every group connects its peers as if it were the first.
 *
 * As in NCCL 2.28:
 * - A non-blocking communicator builds, connects and launches on a thread, and takes no other call
 *   until that has ended.
 * - An abort frees the communicator, so no thread may be inside a call.
 * - A transfer whose peer has gone stays on the stream, and the communicator gets a remote error.
 * - The plugin is unloaded with the last communicator, and cannot be loaded again. */
#pragma once

#include <nccl.h>
#include <stdatomic.h>

#include "nccl_net/abi.h"
#include "tests/gpu/doubles/gpu.h"

enum {
    DOUBLE_MAX_RANKS = 16,
    DOUBLE_CHUNK_BYTES = 512 << 10
};

struct mailbox {
    _Atomic bool full;
    _Atomic unsigned handshakes[2]; /* steps of the receiver, and of the sender */
    size_t total;
    char handle[NET_HANDLE_BYTES];
    char chunk[DOUBLE_CHUNK_BYTES];
};

struct meeting {
    _Atomic int arrivals;
    struct member {
        char gpu[160];
        int color, key;
    } members[DOUBLE_MAX_RANKS];
    struct mailbox mailboxes[DOUBLE_MAX_RANKS][DOUBLE_MAX_RANKS]; /* from, to */
};

struct ncclComm {
    char name[NCCL_UNIQUE_ID_BYTES];
    int size, rank, ordinal, barriers;
    int fd; /* of the meeting; a lock on the byte of its rank shows that a member is there */
    bool blocking, joined;
    _Atomic bool ended, aborted;
    _Atomic int callers;
    _Atomic ncclResult_t state, transfer_error;
    struct meeting *meeting;
    struct double_event last;
    const struct net_table_v8 *plugin;
    void *flows[2][DOUBLE_MAX_RANKS]; /* that receive, and that send */
    struct ncclComm *next;
};

/* Runs the work now, or on a thread if the communicator is non-blocking. */
ncclResult_t double_comm_run(struct ncclComm *comm, ncclResult_t (*work)(void *argument),
                             void *argument);

bool double_peer_is_gone(const struct ncclComm *comm, int peer);
