/* A rank's pool as its agent reads it. An input is a backlog and the heads of some blocks. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/stream.h"
#include "tests/fuzz/fuzz.h"

enum {
    BLOCKS = STREAM_POOL_FIRST_BYTES / STREAM_BLOCK_BYTES,
    HEAD_BYTES = 16
};

struct input {
    struct stream_backlog backlog;
    char heads[BLOCKS][HEAD_BYTES];
};

void fuzz_seeds(void)
{
    struct input input = { .backlog = { .first_block = STREAM_BLOCK_BYTES, .end = 20000 } };

    memcpy(input.heads[1], &(struct stream_block){ .next = 2 * STREAM_BLOCK_BYTES }, HEAD_BYTES);
    memcpy(input.heads[2], &(struct stream_block){ .position = STREAM_BLOCK_BYTES - 64 },
           HEAD_BYTES);
    seed_append(&input, sizeof(input));
    seed_end();
}

bool fuzz_input(void *data, size_t size)
{
    static struct stream_block blocks[BLOCKS];
    struct stream_pool pool = stream_pool_of(blocks, sizeof(blocks));
    struct input input = { 0 };
    int ends[2];

    memcpy(&input, data, size < sizeof(input) ? size : sizeof(input));
    for (int i = 0; i < BLOCKS; i++)
        memcpy(&blocks[i], input.heads[i], HEAD_BYTES);
    memcpy(blocks[0].bytes, &input.backlog, sizeof(input.backlog));
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0)
        abort();
    struct stream_monitor monitor = { { ends[0], 1 }, &pool, sizeof(input.backlog) };

    stream_recover(&monitor);
    stream_check(&monitor, 1);
    int cause = stream_retransmit(&monitor);

    assert(cause == 0 || cause == EAGAIN || cause == EPIPE || cause == EPROTO);
    close(ends[0]);
    close(ends[1]);
    return cause == 0;
}
