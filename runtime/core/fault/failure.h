/* How communicators fail. A communicator keeps its first error for good, and the agents pass the
 * error to its other ranks. A failure is first only recorded, because it may be found in the middle
 * of a round or a delivery; failures_settle() then ends the requests. */
#pragma once

#include "core/executor.h"
#include "proto/message.h"

/* Records the communicator's first error, and tells its other ranks. */
void failure_raise(struct gcoll_comm *comm, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The same for every communicator, also those yet to be made. */
void failure_everywhere(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));

void failure_for_memory(void);

/* Whether the communicator with this ID has failed, even if it has been freed since. */
bool failure_is_known(uint64_t comm);

/* Records a fault of a rank, a node or a communicator that the agent has reported. */
void failure_note(const struct message *message);
void failure_note_unreachable(int rank, const char *cause);

/* Gives a new communicator any failure that was reported before it was made. */
void failure_inherit(struct gcoll_comm *comm);

/* Fails the requests that can never end. Returns in how many milliseconds to look again, or -1. */
int failure_audit(void);

extern bool failures_unsettled;
extern unsigned failures_settled; /* how often new failures have been settled */
void failures_cancel_requests(void);

/* Cancels the requests of newly failed communicators. True if any request may have ended. */
static inline bool failures_settle(void)
{
    if (!failures_unsettled)
        return false;
    failures_cancel_requests();
    return true;
}

/* Sets the thread's last error from the communicator's, and returns its code. */
int failure_report(const struct gcoll_comm *comm, enum collective collective);
