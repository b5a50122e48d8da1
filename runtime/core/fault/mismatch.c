/* Compares other ranks' calls with this rank's, and words the errors. See mismatch.h for the
 * method. */
#include "core/fault/mismatch.h"

#include "core/agent_client.h"
#include "core/comm.h"
#include "core/fault/failure.h"

enum {
    FREED_COMMS_KEPT = 1024
};

/* Recently freed communicators. Another rank may still wait in a collective in which this rank only
 * sent. */
static struct freed_comm {
    uint64_t id;
    uint32_t next_number;
} freed_comms[FREED_COMMS_KEPT];

void mismatch_note_freed(const struct gcoll_comm *comm)
{
    static unsigned count;

    freed_comms[count++ % FREED_COMMS_KEPT] =
        (struct freed_comm){ comm->id, comm->history.next_number };
}

static bool was_called_before_free(const struct envelope *theirs)
{
    for (const struct freed_comm *each = freed_comms; each < freed_comms + FREED_COMMS_KEPT; each++)
        if (each->id == theirs->comm)
            return (int32_t)(each->next_number - theirs->number) > 0;
    return false;
}

static struct signature signature_of(const struct envelope *envelope)
{
    return (struct signature){ envelope->call, envelope->extent };
}

static void calls_differ(struct gcoll_comm *comm, struct signature own, int rank,
                         const struct envelope *theirs)
{
    char own_text[CALL_TEXT_BYTES], other_text[CALL_TEXT_BYTES];
    bool paired = collective_is_point_to_point(signature_collective(own));

    signature_describe(own, signature_of(theirs), own_text);
    signature_describe(signature_of(theirs), own, other_text);
    failure_raise(comm, GCOLL_ERR_MISMATCH,
                  "ranks disagree about %s %u: rank %d on %s called %s, but rank %d on %s called "
                  "%s%s; make them call the same",
                  paired ? "the message with tag" : "collective number", theirs->number,
                  runtime.rank, node_name_of(runtime.rank), own_text, rank, node_name_of(rank),
                  other_text, strcmp(own_text, other_text) ? "" : " with other counts");
}

void mismatch_in_call(const struct gcoll_request *request, int rank, const struct envelope *theirs)
{
    calls_differ(request->comm, request->signature, rank, theirs);
}

void mismatch_in_history(const struct gcoll_request *request, int rank)
{
    /* A message of that earlier collective may be here, and would name it. */
    mismatch_audit();
    failure_raise(
        request->comm, GCOLL_ERR_MISMATCH,
        "ranks disagree about a collective before number %u: rank %d on %s and rank %d on "
        "%s gave it different arguments, or called different ones; compare their calls "
        "since the last barrier or allreduce",
        request->number, runtime.rank, node_name_of(runtime.rank), rank, node_name_of(rank));
}

void mismatch_in_count(const struct gcoll_request *request, int rank, size_t sent, size_t expected)
{
    failure_raise(
        request->comm, GCOLL_ERR_MISMATCH,
        "ranks disagree about collective number %u: in alltoallv, rank %d on %s sends %zu "
        "elements to rank %d on %s, which expects %zu; make the counts match",
        request->number, rank, node_name_of(rank), sent, runtime.rank, node_name_of(runtime.rank),
        expected);
}

/* `comm` is NULL if this rank has freed it. */
static void mismatch_in_ending(struct gcoll_comm *comm, int rank, const struct envelope *theirs)
{
    char text[CALL_TEXT_BYTES];
    struct error cause;

    signature_describe(signature_of(theirs), signature_of(theirs), text);
    error_format(&cause,
                 "ranks disagree about collective number %u: rank %d on %s called %s, but rank %d "
                 "on %s has finished it without that rank; make them call the same, and start it "
                 "equally often",
                 theirs->number, rank, node_name_of(rank), text, runtime.rank,
                 node_name_of(runtime.rank));
    if (comm)
        failure_raise(comm, GCOLL_ERR_MISMATCH, "%s", cause.text);
    else
        agent_client_report(theirs->comm, GCOLL_ERR_MISMATCH, cause.text);
}

static bool request_is_meant(const struct gcoll_request *request, const struct envelope *theirs)
{
    return request->comm->id == theirs->comm && request->number == theirs->number &&
           !collective_is_point_to_point(request->call.collective);
}

/* The collective that the message belongs to, if it is running or may be started. */
static const struct gcoll_request *request_meant(const struct gcoll_comm *comm,
                                                 const struct envelope *theirs)
{
    const struct gcoll_request *request;

    LIST_FOREACH (request, &running_requests, others)
        if (request_is_meant(request, theirs))
            return request;
    LIST_FOREACH (request, &comm->prepared, other_prepared)
        if (request_is_meant(request, theirs))
            break;
    return request;
}

/* `needs_request` says that the peer's call cannot be right once this rank's is over. */
static void envelope_compare(int rank, const struct envelope *theirs, bool needs_request)
{
    struct gcoll_comm *comm = comm_find(theirs->comm);
    int32_t age = comm ? history_age(&comm->history, theirs->number) : 0;

    if (!comm && needs_request && was_called_before_free(theirs))
        mismatch_in_ending(NULL, rank, theirs);
    if (age <= 0)
        return;
    const struct gcoll_request *request = request_meant(comm, theirs);
    struct signature own =
        request ? request->signature : *history_call(&comm->history, theirs->number);

    if ((request || age <= HISTORY_CALLS) && signature_differs(own, theirs))
        calls_differ(comm, own, rank, theirs);
    else if (!request && needs_request)
        mismatch_in_ending(comm, rank, theirs);
}

static void unexpected_messages_compare(const struct peer *peer)
{
    const struct transfer *unexpected;

    TAILQ_FOREACH (unexpected, &peer->unexpected.all, queued)
        if (unexpected->message.frame.envelope.step != STEP_POINT_TO_POINT)
            envelope_compare(peer->rank, &unexpected->message.frame.envelope, true);
}

void mismatch_audit(void)
{
    for (const struct peer *peer = peer_list; peer; peer = peer->next)
        unexpected_messages_compare(peer);
}

void mismatch_answer_query(const struct peer *peer, const struct envelope *awaited, bool up_to_date)
{
    envelope_compare(peer->rank, awaited, up_to_date);
    unexpected_messages_compare(peer);
}
