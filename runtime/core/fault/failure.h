/* How communicators fail.
 *
 * A communicator keeps its first error for good, and the agents pass the error to its other ranks.
 * A failure is first only recorded, because it may be found in the middle of a round or a delivery;
 * progress_settle() then ends the requests. */
#pragma once

#include "core/comm.h"

/* Records the communicator's first error, and tells its other ranks. */
void failure_raise(struct gcoll_comm *comm, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The same for every communicator, also those yet to be made. */
void failure_everywhere(struct context *context, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

void failure_for_memory(struct context *context);

/* Records a failure that another rank has reported. */
void failure_note(struct context *context, uint64_t id, int code, const char *cause);

/* Gives a new communicator any failure that was reported before it was made. */
void failure_inherit(struct gcoll_comm *comm);

/* Whether the communicator with this ID has failed, even if it has been freed since. */
static inline bool failure_is_known(struct context *context, uint64_t id)
{
    return id_map_find(&context->failures.comms, id);
}

/* Sets the thread's last error from the communicator's, and returns its code. */
int failure_report(const struct gcoll_comm *comm, enum collective collective);
