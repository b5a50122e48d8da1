/* Finding the requests that can never end. This runs only when a waiter has nothing else to do, so
 * whatever a rank sent before it went has been taken in, and the data path pays nothing. */
#include "comm/comm.h"
#include "comm/failure.h"
#include "comm/notice.h"
#include "comm/transfer.h"
#include "step/clock.h"
#include "transport/shm.h"

enum {
    /* A rank's end is seen before its cause is known, and the cause may be another rank's death. */
    GRACE_MS = 200,
    RECHECK_MS = 50,
};

struct audit {
    int64_t now_ms;
    bool again;
};

static bool grace_is_over(struct audit *audit, int64_t since_ms)
{
    bool over = audit->now_ms - since_ms >= GRACE_MS;

    audit->again |= !over;
    return over;
}

static bool notice_is_about(const struct notice *notice, int rank)
{
    const struct table_rank *ranks = table_ranks(runtime.table);

    if (notice->kind == MESSAGE_NODE_LOST)
        return ranks[notice->rank].node == ranks[rank].node;
    return notice->kind != MESSAGE_COMM_FAILED && notice->rank == rank;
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

static bool peer_is_lost(struct audit *audit, struct peer *peer)
{
    if (!peer->ended_ms && peer->channel->ops->has_ended(peer->channel))
        peer->ended_ms = audit->now_ms;
    if (peer->ended_ms)
        return grace_is_over(audit, peer->ended_ms);
    for (const struct notice *notice = notices; notice; notice = notice->next)
        if ((notice->kind == MESSAGE_LINK_FAILED || notice->kind == MESSAGE_NODE_LOST) &&
            notice_is_about(notice, peer->rank))
            return grace_is_over(audit, notice->heard_ms);
    return false;
}

static void peers_audit(struct audit *audit, struct gcoll_request *request)
{
    for (int i = 0; i < request->choice.lanes; i++)
        for (struct transfer *each = request->lanes[i].round_first; each;
             each = each->next_in_round)
            if (transfer_is_pending(each) && peer_is_lost(audit, each->peer))
                rank_blame(request->comm, each->peer->rank);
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
        if (grace_is_over(audit, notice->heard_ms))
            failure_raise(comm, GCOLL_ERR_PEER, "%s", notice->text);
        return;
    }
}

/* Ranks that call different things may use different rounds, so that no message finds a receive. */
static void early_messages_audit(const struct gcoll_request *request)
{
    const struct transfer *early;

    for (const struct peer *peer = peer_list; peer; peer = peer->next) {
        TAILQ_FOREACH (early, &peer->early, waiting) {
            const struct envelope *theirs = &early->message.frame.envelope;

            if (theirs->comm == request->comm->id && theirs->number == request->number &&
                theirs->step != STEP_POINT_TO_POINT &&
                (theirs->call != request->signature.call ||
                 theirs->extent != request->signature.extent))
                failure_for_mismatch(request, peer->rank, theirs);
        }
    }
}

int failure_audit(void)
{
    struct audit audit = { .now_ms = clock_ms() };
    int wedging_rank = shm_wedged_by(runtime.shm);
    struct gcoll_request *request;

    if (wedging_rank >= 0)
        failure_everywhere(GCOLL_ERR_PEER, "rank %d on %s died in the middle of a message",
                           wedging_rank, node_name_of(wedging_rank));
    LIST_FOREACH (request, &running_requests, others) {
        if (!collective_is_point_to_point(request->call.collective)) {
            early_messages_audit(request);
            members_audit(&audit, request->comm);
        }
        peers_audit(&audit, request);
    }
    return audit.again ? RECHECK_MS : -1;
}
