/* The collectives that this rank has called on a communicator: their number, the latest signatures,
 * and a digest of all. fault/mismatch.h uses these to find ranks that disagree. */
#pragma once

#include "core/call.h"
#include "util/bits.h"

enum {
    HISTORY_CALLS = 16
};

struct history {
    uint32_t next_number;
    uint64_t digest;                       /* of the signatures of all calls so far */
    struct signature calls[HISTORY_CALLS]; /* the latest */
};

static inline struct signature *history_call(struct history *history, uint32_t number)
{
    return &history->calls[number % HISTORY_CALLS];
}

/* Records a collective, and returns its sequence number. */
static inline uint32_t history_add(struct history *history, struct signature signature)
{
    *history_call(history, history->next_number) = signature;
    history->digest = id_derive(history->digest ^ signature.count_word, signature.call);
    return history->next_number++;
}

/* 1 for the latest collective, and 0 or less for one that has not been called yet. */
static inline int32_t history_age(const struct history *history, uint32_t number)
{
    return (int32_t)(history->next_number - number);
}
