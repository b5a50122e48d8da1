/* A GPU for machines that have none, behind the doubles of CUDA, HIP and NCCL.
 *
 * It is stricter than a real one. Device memory faults on the host. Queued work runs only once
 * somebody waits for it, or after 50 ms. Any misuse ends the process with a sentence.
 *
 *   DOUBLE_GPUS=N          how many there are; 1 by default
 *   DOUBLE_FAIL=NAME:RANK  that function fails on that rank; without a rank, on all
 *   DOUBLE_QUEUE=N         a stream holds so much work; a call that brings more waits for room
 *   DOUBLE_TRACE=1         some functions say once that they were used */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum double_kind {
    DOUBLE_UNKNOWN,
    DOUBLE_DEVICE,
    DOUBLE_PINNED,
    DOUBLE_MANAGED
};

struct double_stream;

struct double_event {
    struct double_stream *stream;
    uint64_t position;
};

/* The thread's GPU, or -1. */
extern _Thread_local int double_current;

/* If set, it is called first whenever something is to be put on a stream. */
extern void (*_Atomic double_queue_hook)(void *stream);

#define DEMAND(condition) double_demand(!!(condition), #condition, __func__)

_Noreturn void double_refuse(const char *condition, const char *function);

static inline void double_demand(bool holds, const char *condition, const char *function)
{
    if (!holds)
        double_refuse(condition, function);
}

bool double_fails(const char *function);
void double_trace(const char *function);
int double_count(void);
void double_pci(char *text, int bytes, int ordinal);

void *double_allocate(size_t bytes, enum double_kind kind);
enum double_kind double_locate(const void *pointer, int *ordinal);

/* Where the GPU finds these bytes, which must be within one allocation that it can reach. */
char *double_reach(const void *pointer, size_t bytes);

void double_share(void *memory, char *handle);

/* From another process of this host. NULL if that has ended. */
void *double_borrow(const char *handle);

struct double_stream *double_stream_create(void);
void *double_event_create(void);

/* These take NULL for the default stream. The stream frees the argument. */
void double_queue(void *stream, void (*work)(void *argument), void *argument);
void double_record(struct double_event *event, void *stream);
void double_await(void *stream, const struct double_event *event);
void double_finish(void *stream);
void double_copy(void *to, const void *from, size_t bytes, void *stream);
bool *double_capturing(void *stream);

bool double_query(const struct double_event *event);

/* The kernels are the real ones, compiled for the host. NULL if there is none of that name. */
void *double_function(const char *name);
void double_launch(void *function, unsigned blocks, unsigned threads, void *stream, void **extra,
                   void *end_mark);
