/* Walking a schedule over device buffers. Each round's copies are queued on a stream, and its
 * messages are listed for the caller to carry. */
#pragma once

#include "comm/gpu/job.h"

struct exchange {
    bool sends;
    int rank, phase, label;
    char *data;
    const char *operand;
    size_t bytes;
};

struct walk {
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
struct choice walk_choice(const struct gcoll_request *request, const struct algorithm *algorithm,
                          size_t message_bytes, int lanes);

void walk_init(struct walk *walk, struct gcoll_request *request, void *stream);
void walk_release(struct walk *walk);

void walk_segment(struct walk *walk, const struct choice *choice, size_t segment);

/* False past the segment's last round, or on a failure. */
bool walk_round(struct walk *walk);

/* Stores what has arrived at `source`, reduced with the operand if there is one. */
bool walk_apply(const struct walk *walk, const struct exchange *exchange, const char *source);

/* After the last round: divides the segment's share of an average. */
void walk_finish(const struct walk *walk);

/* Divides elements `first` on of this rank's result, if the call is an average. */
void average_divide(struct gcoll_comm *comm, const struct call *call, size_t first, size_t count,
                    void *stream);
