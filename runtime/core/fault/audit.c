/* Decides from the faults which requests can never end, and names the rank that is to blame. */
#include "core/fault/audit.h"

#include <limits.h>

#include "core/fault/deadline.h"
#include "core/fault/failure.h"
#include "core/fault/fault.h"
#include "core/fault/mismatch.h"
#include "core/status_page.h"
#include "util/clock.h"

enum {
    /* The cause of a rank's end may be another rank's death. */
    GRACE_MS = 200,
    RECHECK_MS = 50,
    FIRST_QUERY_MS = 100,
    SHRINK_CHECK_MS = 100,
    /* Of peers and unexpected messages. Keeps that work near 1% of the time. */
    COMPARED_PER_MS = 256,
    /* After this long, a wait is worth listing its communicator's members for. A sleeping rank
     * wakes then anyway, for its second query. */
    LONG_WAIT_MS = 2 * FIRST_QUERY_MS,
};

struct audit {
    struct context *context;
    int64_t now_ms;
    int again_ms; /* or -1 */
};

static void audit_again_within(struct audit *audit, int64_t ms)
{
    if (ms >= 0 && (audit->again_ms < 0 || ms < audit->again_ms))
        audit->again_ms = ms < INT_MAX ? (int)ms : INT_MAX;
}

static bool wait_is_over(struct audit *audit, int64_t since_ms, int wait_ms)
{
    bool over = audit->now_ms - since_ms >= wait_ms;

    if (!over)
        audit_again_within(audit, RECHECK_MS);
    return over;
}

static void rank_blame(const struct audit *audit, struct gcoll_comm *comm, int rank)
{
    const struct fault *fault = fault_about(audit->context, rank);
    struct error cause;

    if (fault)
        fault_describe(audit->context, fault, rank, &cause);
    else
        error_format(
            &cause, "rank %d on %s has exited without taking part; make every rank reach this call",
            rank, node_name_of(audit->context, rank));
    failure_raise(comm, GCOLL_ERR_PEER, "%s", cause.text);
}

static bool peer_is_lost(struct audit *audit, const struct gcoll_request *request,
                         struct peer *peer)
{
    if (!peer->ended_ms && peer->endpoint->ops->has_ended(peer->endpoint))
        peer->ended_ms = audit->now_ms;
    const struct fault *cut = peer->ended_ms ? NULL : fault_cutting_off(audit->context, peer->rank);

    if (!peer->ended_ms && !cut)
        return false;
    /* What a node sent before it finished may still be with this node's agent. */
    if (cut && cut->kind == FAULT_NODE_ENDED)
        return wait_is_over(audit, request->waiting_since_ms, EXIT_STATUS_WAIT_MS) &&
               wait_is_over(audit, cut->heard_ms, EXIT_STATUS_WAIT_MS);
    const struct fault *fault = fault_about(audit->context, peer->rank);
    int64_t since_ms = peer->ended_ms || !fault ? peer->ended_ms : fault->heard_ms;

    /* A rank's end is seen before slurmstepd has told the agent its cause. */
    return wait_is_over(audit, since_ms,
                        fault && fault->kind != FAULT_UNREACHABLE ? GRACE_MS : EXIT_STATUS_WAIT_MS);
}

/* Returns a rank that the request waits for, or -1. */
static int peers_audit(struct audit *audit, struct gcoll_request *request)
{
    const struct batch *batch;
    int awaited = -1;

    LIST_FOREACH (batch, &request->batches, others) {
        for (struct transfer *each = batch->first; each; each = each->next_in_batch) {
            if (!transfer_is_pending(each))
                continue;
            awaited = each->peer->rank;
            if (peer_is_lost(audit, request, each->peer))
                rank_blame(audit, request->comm, awaited);
        }
    }
    return awaited;
}

/* A collective needs every rank, also those that this one does not hear from directly. The first
 * death is the likely cause of the others. */
static void members_audit(struct audit *audit, struct gcoll_comm *comm)
{
    const struct fault *first = NULL;
    int victim = 0;

    if (comm->audited_deaths == audit->context->failures.deaths)
        return;
    for (int rank = 0; rank < comm->size; rank++) {
        const struct fault *fault = fault_about(audit->context, comm_world_rank(comm, rank));

        if (fault && fault->kind >= FAULT_KILLED && (!first || fault->number < first->number)) {
            first = fault;
            victim = comm_world_rank(comm, rank);
        }
    }
    if (!first)
        comm->audited_deaths = audit->context->failures.deaths;
    else if (wait_is_over(audit, first->heard_ms, GRACE_MS))
        rank_blame(audit, comm, victim);
}

/* A probe can end for as long as one other member lives, so it watches one at a time. */
static void senders_audit(struct audit *audit, struct gcoll_request *request)
{
    struct gcoll_comm *comm = request->comm;
    int *watched = &request->probe.watched;

    members_audit(audit, comm);
    for (; *watched < comm->size; ++*watched) {
        if (*watched == comm->rank)
            continue;
        struct peer *peer = peer_get(audit->context, comm_world_rank(comm, *watched));

        if (!peer || !peer_is_lost(audit, request, peer))
            return;
    }
    if (comm->size > 1)
        failure_raise(comm, GCOLL_ERR_PEER,
                      "%s waits for a message from any rank, but all others have ended; make one "
                      "of them send it",
                      own_name(audit->context));
}

/* Ranks that disagree may all wait, and none send, so each queries the peers that it waits for. The
 * pauses double, so a rank that is merely late gets few queries. */
static void peers_query(struct audit *audit, struct gcoll_request *request)
{
    const struct batch *batch;

    if (audit->now_ms >= request->query_ms) {
        request->query_ms = 2 * audit->now_ms - request->waiting_since_ms;
        LIST_FOREACH (batch, &request->batches, others)
            for (const struct transfer *each = batch->first; each; each = each->next_in_batch)
                if (each->state == TRANSFER_POSTED || each->state == TRANSFER_AWAITING_CTS ||
                    (each->state == TRANSFER_SENDING && each->message.lending))
                    transfer_query(each);
    }
    audit_again_within(audit, request->query_ms - audit->now_ms);
}

/* Returns a rank that the request waits for, or -1. */
static int request_audit(struct audit *audit, struct gcoll_request *request)
{
    bool paired = collective_is_point_to_point(request->call.collective);

    if (!request->waiting_since_ms) {
        request->waiting_since_ms = request->counted_ms = audit->now_ms;
        request->query_ms = audit->now_ms + FIRST_QUERY_MS;
        request->waited_ms = request->stragglers_ms = 0;
    }
    if (!paired) {
        members_audit(audit, request->comm);
        peers_query(audit, request);
    }
    int awaited = peers_audit(audit, request);

    if (request->probe.waits)
        senders_audit(audit, request);
    audit_again_within(audit, deadline_check(request, awaited, audit->now_ms));
    return awaited;
}

/* This looks at every peer and unexpected message, so the more there are, the more seldom. */
static void mismatches_audit(struct audit *audit)
{
    int64_t *due_ms = &audit->context->failures.comparison_ms;

    if (audit->now_ms >= *due_ms)
        *due_ms = audit->now_ms + (int64_t)(mismatch_audit(audit->context) / COMPARED_PER_MS);
    else
        audit_again_within(audit, *due_ms - audit->now_ms);
}

int audit_run(struct context *context)
{
    struct audit audit = { context, .now_ms = clock_ms(), .again_ms = -1 };
    struct gcoll_request *request, *oldest = NULL;
    int awaited = -1;

    mismatches_audit(&audit);
    if (!LIST_EMPTY(&context->failures.shrinks))
        audit_again_within(&audit, SHRINK_CHECK_MS);
    /* The newest requests come first. The status page shows the oldest collective, if there is one,
     * because a receive may rightly wait for long. */
    LIST_FOREACH (request, &context->running, others) {
        int rank = request_audit(&audit, request);

        if (!oldest || collective_is_point_to_point(oldest->call.collective) ||
            !collective_is_point_to_point(request->call.collective)) {
            oldest = request;
            awaited = rank;
        }
    }
    if (oldest)
        status_page_wait(oldest, awaited,
                         wait_is_over(&audit, oldest->waiting_since_ms, LONG_WAIT_MS));
    return audit.again_ms;
}
