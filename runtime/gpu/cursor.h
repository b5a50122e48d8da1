/* Walking a schedule over device buffers. Each round's copies are queued on a stream, and its
 * messages are listed for the caller to carry. */
#pragma once

#include "gpu/job.h"

struct exchange {
    bool sends;
    int rank, phase, label;
    char *data;
    const char *operand;
    size_t bytes;  /* of the message */
    unsigned form; /* of a receive's reduction: see reduce/partial.h */
};

/* A message keeps its data's place within a vector, so that the reduction can load whole ones. One
 * that is converted needs the alignment of its own elements instead. */
static inline size_t exchange_skew(const struct exchange *exchange)
{
    return exchange->form ? 0 : (uintptr_t)exchange->data % GPU_VECTOR_BYTES;
}

struct cursor {
    struct round round;
    struct gcoll_request *request;
    void *stream;
    char *scratch;
    struct schedule schedule;
    int phase, next_round;
    struct exchange *exchanges; /* the caller resets the count */
    int count, room;
};

/* Cuts the request for a GPU, whose messages repay their cost only at about `message_bytes`. */
struct choice cursor_choice(const struct gcoll_request *request, const struct algorithm *algorithm,
                            size_t message_bytes, int executors);

void cursor_init(struct cursor *cursor, struct gcoll_request *request, void *stream);
void cursor_release(struct cursor *cursor);

void cursor_segment(struct cursor *cursor, const struct choice *choice, size_t segment);

/* False past the segment's last round, or on a failure. */
bool cursor_round(struct cursor *cursor);

/* Stores what has arrived at `source`, reduced with the operand if there is one. */
bool cursor_apply(const struct cursor *cursor, const struct exchange *exchange, const char *source);
