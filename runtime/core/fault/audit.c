/* Finding the requests that can never end. This runs only when a waiter has nothing else to do, so
 * whatever a rank sent before it went has been taken in, and the data path pays nothing. */
#include <limits.h>

#include "core/comm.h"
#include "core/fault/deadline.h"
#include "core/fault/failure.h"
#include "core/fault/mismatch.h"
#include "core/fault/notice.h"
#include "core/p2p/transfer.h"
#include "core/showing.h"
#include "transport/shm/shm.h"
#include "util/clock.h"

enum {
    /* The cause of a rank's end may be another rank's death. */
    GRACE_MS = 200,
    RECHECK_MS = 50,
    FIRST_QUERY_MS = 100,
    /* After this long, a wait is worth listing its communicator's members for. */
    LONG_WAIT_MS = 500,
};

struct audit {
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

static bool notice_is_about(const struct notice *notice, int rank)
{
    const struct table_rank *ranks = table_ranks(runtime.table);

    if (notice->kind == MESSAGE_NODE_LOST)
        return ranks[notice->rank].node == ranks[rank].node;
    return notice->kind != MESSAGE_COMM_FAILED && notice->kind != MESSAGE_ABSENT &&
           notice->rank == rank;
}

/* A death explains more than an exit, which explains more than a broken link. */
static const struct notice *notice_about(int rank)
{
    const struct notice *best = NULL;

    for (const struct notice *notice = notices; notice; notice = notice->next)
        if (notice_is_about(notice, rank) && (!best || notice->kind > best->kind))
            best = notice;
    return best;
}

static void rank_blame(struct gcoll_comm *comm, int rank)
{
    const struct notice *notice = notice_about(rank);

    if (notice)
        failure_raise(comm, GCOLL_ERR_PEER, "%s", notice->text);
    else
        failure_raise(
            comm, GCOLL_ERR_PEER,
            "rank %d on %s has exited without taking part; make every rank reach this call", rank,
            node_name_of(rank));
}

/* A rank's end is seen before slurmstepd has told the agent its cause. */
static bool blame_is_due(struct audit *audit, int rank, int64_t since_ms)
{
    const struct notice *notice = notice_about(rank);
    bool explained = notice && notice->kind != MESSAGE_LINK_FAILED;

    return wait_is_over(audit, since_ms, explained ? GRACE_MS : EXIT_STATUS_WAIT_MS);
}

static bool peer_is_lost(struct audit *audit, struct peer *peer)
{
    if (!peer->ended_ms && peer->channel->ops->has_ended(peer->channel))
        peer->ended_ms = audit->now_ms;
    if (peer->ended_ms)
        return blame_is_due(audit, peer->rank, peer->ended_ms);
    for (const struct notice *notice = notices; notice; notice = notice->next)
        if ((notice->kind == MESSAGE_LINK_FAILED || notice->kind == MESSAGE_NODE_LOST) &&
            notice_is_about(notice, peer->rank))
            return blame_is_due(audit, peer->rank, notice->heard_ms);
    return false;
}

/* Returns a rank that the request waits for, or -1. */
static int peers_audit(struct audit *audit, struct gcoll_request *request)
{
    int awaited = -1;

    for (int i = 0; i < request->choice.lanes; i++) {
        for (struct transfer *each = request->lanes[i].round_first; each;
             each = each->next_in_round) {
            if (!transfer_is_pending(each))
                continue;
            awaited = each->peer->rank;
            if (peer_is_lost(audit, each->peer))
                rank_blame(request->comm, awaited);
        }
    }
    return awaited;
}

static bool comm_is_hit(const struct gcoll_comm *comm, const struct notice *notice)
{
    for (int rank = 0; rank < comm->size; rank++)
        if (notice_is_about(notice, comm_world_rank(comm, rank)))
            return true;
    return false;
}

/* A collective needs every rank, also those that this one does not hear from directly. */
static void members_audit(struct audit *audit, struct gcoll_comm *comm)
{
    const struct notice *notice = comm->audited ? comm->audited->next : notices;

    for (; notice; comm->audited = notice, notice = notice->next) {
        if ((notice->kind != MESSAGE_RANK_KILLED && notice->kind != MESSAGE_NODE_LOST) ||
            !comm_is_hit(comm, notice))
            continue;
        if (wait_is_over(audit, notice->heard_ms, GRACE_MS))
            failure_raise(comm, GCOLL_ERR_PEER, "%s", notice->text);
        return;
    }
}

/* Ranks that disagree may all wait, and none send. The pauses double, so a rank that is merely late
 * gets few of these. */
static void peers_query(struct audit *audit, struct gcoll_request *request)
{
    if (audit->now_ms >= request->query_ms) {
        request->query_ms = 2 * audit->now_ms - request->waiting_since_ms;
        for (int i = 0; i < request->choice.lanes; i++)
            for (const struct transfer *each = request->lanes[i].round_first; each;
                 each = each->next_in_round)
                if (each->state == TRANSFER_POSTED || each->state == TRANSFER_OFFERED)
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
        request->waited_ms = request->census_ms = 0;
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

/* Nothing passes a message that a dead rank left half written, on any communicator. */
static void inbox_audit(struct audit *audit)
{
    static int64_t wedged_ms;
    int rank = shm_wedged_by(runtime.shm);

    if (rank < 0)
        return;
    if (!wedged_ms)
        wedged_ms = audit->now_ms;
    const struct notice *notice = notice_about(rank);

    if (notice)
        failure_everywhere(GCOLL_ERR_PEER, "%s", notice->text);
    else if (wait_is_over(audit, wedged_ms, EXIT_STATUS_WAIT_MS))
        failure_everywhere(GCOLL_ERR_PEER,
                           "rank %d on %s ended in the middle of a message; see that rank's output",
                           rank, node_name_of(rank));
}

int failure_audit(void)
{
    struct audit audit = { .now_ms = clock_ms(), .again_ms = -1 };
    struct gcoll_request *request, *oldest = NULL;
    int awaited = -1;

    inbox_audit(&audit);
    mismatch_audit();
    /* The newest come first. A receive may rightly wait for long, so a collective says more. */
    LIST_FOREACH (request, &running_requests, others) {
        int rank = request_audit(&audit, request);

        if (!oldest || collective_is_point_to_point(oldest->call.collective) ||
            !collective_is_point_to_point(request->call.collective)) {
            oldest = request;
            awaited = rank;
        }
    }
    if (oldest)
        showing_wait(oldest, awaited, audit.now_ms - oldest->waiting_since_ms >= LONG_WAIT_MS);
    return audit.again_ms;
}
