/* Runs requests on host buffers, whether blocking or prepared.
 *
 * A call is cut into segments (see algo/schedule.h). A request has a few executors, so that several
 * segments are in flight. Each runs one segment's schedule: it posts a round's transfers as a batch
 * and waits. When the last transfer ends, the batch is ready, and the progress loop runs the
 * executor's next round. After the last round it takes the next segment. The request ends with its
 * last executor. */
#pragma once

#include "core/cursor.h"
#include "core/p2p/transfer.h"
#include "core/profile.h"
#include "core/status_page.h"

struct executor {
    struct cursor cursor;
    struct batch batch;
    uint32_t piece;
};

/* For a request whose call and choice are set. */
void executors_init(struct gcoll_request *request);

/* Begins a run, on the host or on a device. */
static inline void request_begin(struct gcoll_request *request)
{
    request->starts++;
    request->waiting_since_ms = 0;
    request->running = 1;
    status_page_start(request);
    profile_start(request);
    LIST_INSERT_HEAD(&request->context->running, request, others);
}

/* After request_begin(): runs the request as far as possible without waiting. */
void executors_start(struct gcoll_request *request);

void executors_run_ready(struct context *context);

/* Ends a running request now, with its communicator's error if it has one. No executor may be
 * ready. */
void request_cancel(struct gcoll_request *request);
