/* Stores past the cache, block by block. */
#include "core/store.h"

enum {
    STREAMED_BLOCK_BYTES = 1024
};

void store_streaming(const struct gcoll_request *request, char *target, const char *operand,
                     const char *bytes, size_t length)
{
    /* Fetching the executor's next segment now overlaps memory's reads with these writes. */
    uintptr_t next_operand =
        (uintptr_t)operand +
        (request->choice.executors * request->choice.body_count << request->shifts[BUFFER_IN]);
    _Alignas(64) char block[STREAMED_BLOCK_BYTES];

    if (!operand)
        stream_copy(target, bytes, length);
    for (size_t done = 0, part; operand && done < length; done += part) {
        part = length - done < sizeof(block) ? length - done : sizeof(block);
        request->reduce(block, operand + done, bytes + done, part >> request->shifts[BUFFER_IN]);
        for (size_t line = 0; line < part; line += 64)
            __builtin_prefetch((const void *)(next_operand + done + line), 0, 2);
        stream_copy(target + done, block, part);
    }
    stream_fence();
}
