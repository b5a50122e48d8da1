/* Compares other ranks' calls with this rank's, and words the errors. See mismatch.h for the
 * method. */
#include "core/fault/mismatch.h"

#include <string.h>

#include "core/agent_client.h"
#include "core/fault/failure.h"

static bool was_called_before_free(const struct comm_set *comms, const struct envelope *theirs)
{
    for (const struct freed_comm *each = comms->freed;
         each < comms->freed + FREED_COMMS_KEPT && each->id; each++)
        if (each->id == theirs->comm)
            return (int32_t)(each->next_number - theirs->number) > 0;
    return false;
}

static struct signature signature_of(const struct envelope *envelope)
{
    return (struct signature){ envelope->call, envelope->count_word };
}

static void calls_differ(struct gcoll_comm *comm, struct signature own, int rank,
                         const struct envelope *theirs)
{
    char own_text[CALL_TEXT_BYTES], other_text[CALL_TEXT_BYTES];
    bool paired = collective_is_point_to_point(signature_collective(own));

    signature_describe(own, signature_of(theirs), own_text);
    signature_describe(signature_of(theirs), own, other_text);
    failure_raise(comm, GCOLL_ERR_MISMATCH,
                  "ranks disagree about %s %u: %s called %s, but rank %d on %s called "
                  "%s%s; make them call the same",
                  paired ? "the message with tag" : "collective number", theirs->number,
                  own_name(comm->context), own_text, rank, node_name_of(comm->context, rank),
                  other_text, strcmp(own_text, other_text) ? "" : " with other counts");
}

void mismatch_in_call(const struct gcoll_request *request, int rank, const struct envelope *theirs)
{
    calls_differ(request->comm, request->signature, rank, theirs);
}

void mismatch_in_history(const struct gcoll_request *request, int rank)
{
    /* A message of that earlier collective may be here, and would name it. */
    mismatch_audit(request->context);
    failure_raise(request->comm, GCOLL_ERR_MISMATCH,
                  "ranks disagree about a collective before number %u: %s and rank %d on "
                  "%s gave it different arguments, or called different ones; compare their calls "
                  "since the last barrier or allreduce",
                  request->number, own_name(request->context), rank,
                  node_name_of(request->context, rank));
}

void mismatch_in_count(const struct gcoll_request *request, int rank, size_t sent, size_t expected)
{
    failure_raise(
        request->comm, GCOLL_ERR_MISMATCH,
        "ranks disagree about collective number %u: in alltoallv, rank %d on %s sends %zu "
        "elements to %s, which expects %zu; make the counts match",
        request->number, rank, node_name_of(request->context, rank), sent,
        own_name(request->context), expected);
}

/* `comm` is NULL if this rank has freed it. */
static void mismatch_in_ending(struct gcoll_comm *comm, const struct peer *peer,
                               const struct envelope *theirs)
{
    char text[CALL_TEXT_BYTES];
    struct error cause;

    signature_describe(signature_of(theirs), signature_of(theirs), text);
    error_format(&cause,
                 "ranks disagree about collective number %u: rank %d on %s called %s, but %s "
                 "has finished it without that rank; make them call the same, and start it "
                 "equally often",
                 theirs->number, peer->rank, node_name_of(peer->context, peer->rank), text,
                 own_name(peer->context));
    if (comm)
        failure_raise(comm, GCOLL_ERR_MISMATCH, "%s", cause.text);
    else
        agent_client_report(peer->context, theirs->comm,
                            (struct range){ .last = peer->context->table->rank_count - 1 },
                            GCOLL_ERR_MISMATCH, cause.text);
}

static bool request_is_meant(const struct gcoll_request *request, const struct envelope *theirs)
{
    return request->comm->entry.id == theirs->comm && request->number == theirs->number &&
           !collective_is_point_to_point(request->call.collective);
}

/* The collective that the message belongs to, if it is running or may be started. */
static const struct gcoll_request *request_meant(const struct gcoll_comm *comm,
                                                 const struct envelope *theirs)
{
    const struct gcoll_request *request;

    LIST_FOREACH (request, &comm->context->running, others)
        if (request_is_meant(request, theirs))
            return request;
    LIST_FOREACH (request, &comm->prepared, other_prepared)
        if (request_is_meant(request, theirs))
            break;
    return request;
}

/* `needs_request` says that the peer's call cannot be right once this rank's is over. */
static void envelope_compare(const struct peer *peer, const struct envelope *theirs,
                             bool needs_request)
{
    struct gcoll_comm *comm = comm_find(peer->context, theirs->comm);
    int32_t age = comm ? history_age(&comm->history, theirs->number) : 0;

    if (!comm && needs_request && was_called_before_free(&peer->context->comms, theirs))
        mismatch_in_ending(NULL, peer, theirs);
    if (age <= 0)
        return;
    const struct gcoll_request *request = request_meant(comm, theirs);
    struct signature own =
        request ? request->signature : *history_call(&comm->history, theirs->number);

    if ((request || age <= HISTORY_CALLS) && signature_differs(own, theirs))
        calls_differ(comm, own, peer->rank, theirs);
    else if (!request && needs_request)
        mismatch_in_ending(comm, peer, theirs);
}

static void unexpected_messages_compare(const struct peer *peer)
{
    const struct transfer *unexpected;

    TAILQ_FOREACH (unexpected, &peer->unexpected.all, queued)
        if (unexpected->message.frame.envelope.round_id != ROUND_POINT_TO_POINT)
            envelope_compare(peer, &unexpected->message.frame.envelope, true);
}

size_t mismatch_audit(const struct context *context)
{
    size_t visited = 0;

    for (const struct peer *peer = context->p2p.peer_list; peer; peer = peer->next) {
        unexpected_messages_compare(peer);
        visited += 1 + peer->unexpected.count;
    }
    return visited;
}

void mismatch_answer_query(const struct peer *peer, const struct envelope *awaited, bool up_to_date)
{
    envelope_compare(peer, awaited, up_to_date);
    unexpected_messages_compare(peer);
}
