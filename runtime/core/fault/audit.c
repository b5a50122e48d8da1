/* Decides from the faults which requests can never end, and names the rank that is to blame. */
#include "core/fault/audit.h"

#include <limits.h>

#include "core/fault/deadline.h"
#include "core/fault/failure.h"
#include "core/fault/mismatch.h"
#include "core/status_page.h"
#include "util/clock.h"

enum {
    /* The cause of a rank's end may be another rank's death. */
    GRACE_MS = 200,
    RECHECK_MS = 50,
    FIRST_QUERY_MS = 100,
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

static bool fault_is_about(const struct audit *audit, const struct fault *fault, int rank)
{
    const struct table_rank *ranks = table_ranks(audit->context->table);

    if (fault->kind == MESSAGE_NODE_LOST)
        return ranks[fault->rank].node == ranks[rank].node;
    return fault->kind != MESSAGE_STRAGGLER && fault->rank == rank;
}

/* A death explains more than an exit, which explains more than a broken link. */
static const struct fault *fault_about(const struct audit *audit, int rank)
{
    const struct fault *best = NULL;

    for (const struct fault *fault = audit->context->failures.faults; fault; fault = fault->next)
        if (fault_is_about(audit, fault, rank) && (!best || fault->kind > best->kind))
            best = fault;
    return best;
}

static void rank_blame(const struct audit *audit, struct gcoll_comm *comm, int rank)
{
    const struct fault *fault = fault_about(audit, rank);

    if (fault)
        failure_raise(comm, GCOLL_ERR_PEER, "%s", fault->text);
    else
        failure_raise(
            comm, GCOLL_ERR_PEER,
            "rank %d on %s has exited without taking part; make every rank reach this call", rank,
            node_name_of(audit->context, rank));
}

/* A rank's end is seen before slurmstepd has told the agent its cause. */
static bool blame_is_due(struct audit *audit, int rank, int64_t since_ms)
{
    const struct fault *fault = fault_about(audit, rank);
    bool explained = fault && fault->kind != MESSAGE_LINK_FAILED;

    return wait_is_over(audit, since_ms, explained ? GRACE_MS : EXIT_STATUS_WAIT_MS);
}

static bool peer_is_lost(struct audit *audit, struct peer *peer)
{
    if (!peer->ended_ms && peer->endpoint->ops->has_ended(peer->endpoint))
        peer->ended_ms = audit->now_ms;
    if (peer->ended_ms)
        return blame_is_due(audit, peer->rank, peer->ended_ms);
    for (const struct fault *fault = audit->context->failures.faults; fault; fault = fault->next)
        if ((fault->kind == MESSAGE_LINK_FAILED || fault->kind == MESSAGE_NODE_LOST) &&
            fault_is_about(audit, fault, peer->rank))
            return blame_is_due(audit, peer->rank, fault->heard_ms);
    return false;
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
            if (peer_is_lost(audit, each->peer))
                rank_blame(audit, request->comm, awaited);
        }
    }
    return awaited;
}

static bool comm_is_hit(const struct audit *audit, const struct gcoll_comm *comm,
                        const struct fault *fault)
{
    for (int rank = 0; rank < comm->size; rank++)
        if (fault_is_about(audit, fault, comm_world_rank(comm, rank)))
            return true;
    return false;
}

/* A collective needs every rank, also those that this one does not hear from directly. */
static void members_audit(struct audit *audit, struct gcoll_comm *comm)
{
    const struct fault *fault =
        comm->audited ? comm->audited->next : audit->context->failures.faults;

    for (; fault; comm->audited = fault, fault = fault->next) {
        if ((fault->kind != MESSAGE_RANK_KILLED && fault->kind != MESSAGE_NODE_LOST) ||
            !comm_is_hit(audit, comm, fault))
            continue;
        if (wait_is_over(audit, fault->heard_ms, GRACE_MS))
            failure_raise(comm, GCOLL_ERR_PEER, "%s", fault->text);
        return;
    }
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
                if (each->state == TRANSFER_POSTED || each->state == TRANSFER_AWAITING_CTS)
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

    if (!paired)
        audit_again_within(audit, deadline_check(request, awaited, audit->now_ms));
    return awaited;
}

/* A message that a dead rank left half written stalls the shared-memory inbox, and so every
 * communicator. */
static void inbox_audit(struct audit *audit)
{
    struct transport *transport = audit->context->intranode;
    int64_t *stalled_ms = &audit->context->failures.stalled_ms;
    int rank = transport->ops->stalled_by ? transport->ops->stalled_by(transport) : -1;

    if (rank < 0)
        return;
    if (!*stalled_ms)
        *stalled_ms = audit->now_ms;
    const struct fault *fault = fault_about(audit, rank);

    if (fault)
        failure_everywhere(audit->context, GCOLL_ERR_PEER, "%s", fault->text);
    else if (wait_is_over(audit, *stalled_ms, EXIT_STATUS_WAIT_MS))
        failure_everywhere(audit->context, GCOLL_ERR_PEER,
                           "rank %d on %s ended in the middle of a message; see that rank's output",
                           rank, node_name_of(audit->context, rank));
}

int audit_run(struct context *context)
{
    struct audit audit = { context, .now_ms = clock_ms(), .again_ms = -1 };
    struct gcoll_request *request, *oldest = NULL;
    int awaited = -1;

    inbox_audit(&audit);
    mismatch_audit(context);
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
