/* The cursor's sink on a GPU (see core/cursor.h). It queues each round's copies on a stream, and
 * lists the round's messages (`struct exchange`) for the caller to send and receive. The staged
 * engine and the schedules on NCCL both use it. */
#pragma once

#include "core/cursor.h"
#include "gpu/job.h"

struct exchange {
    bool sends;
    int rank, phase, label;
    char *data;
    const char *operand;
    size_t bytes;  /* of the message */
    unsigned form; /* of a receive's reduction: see reduce/partial.h */
};

/* The offset at which to stage a message. Keeping the data's offset within a vector lets the
 * reduction load whole vectors. A converted message needs its own elements' alignment instead. */
static inline size_t exchange_skew(const struct exchange *exchange)
{
    return exchange->form ? 0 : (uintptr_t)exchange->data % GPU_VECTOR_BYTES;
}

struct sink {
    struct cursor cursor;
    struct gpu_stream stream;
    struct exchange *exchanges; /* the caller resets the count */
    int count, room;
};

/* Cuts the request into segments for a GPU, whose messages repay their cost only at about
 * `message_bytes`. */
struct choice sink_choice(const struct gcoll_request *request, const struct algorithm *algorithm,
                          size_t message_bytes, int executors);

void sink_init(struct sink *sink, struct gcoll_request *request, struct gpu_stream stream,
               char *scratch);
void sink_release(struct sink *sink);

/* False past the segment's last round, or on a failure. */
bool sink_round(struct sink *sink);

/* Stores what has arrived at `source`, reduced with the operand if there is one. */
bool sink_apply(const struct sink *sink, const struct exchange *exchange, const char *source);
