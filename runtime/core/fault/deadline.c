/* Adds up how long the program has waited for a collective, and names the stragglers on a
 * timeout. */
#include "core/fault/deadline.h"

#include "core/agent_client.h"
#include "core/fault/failure.h"
#include "core/fault/fault.h"
#include "util/ranges.h"

enum {
    /* A waiter checks this often. In a much longer gap, the rank computed or was suspended. */
    CHECK_MS = 100,
    LONGEST_GAP_MS = 2 * CHECK_MS,
    STRAGGLERS_MS = 300,
    MAX_NAMED = 8
};

static void stragglers_ask(const struct gcoll_request *request)
{
    const struct gcoll_comm *comm = request->comm;
    struct message query = { .kind = MESSAGE_STRAGGLERS,
                             .code = (int32_t)request->place,
                             .comm = comm->entry.id };

    rank_list_write(&comm->members, query.text, sizeof(query.text));
    agent_client_tell(comm->context, &query, -1);
}

static void deadline_miss(const struct gcoll_request *request, int awaited)
{
    const struct context *context = request->context;
    uint32_t timeout_ms = context->table->collective_timeout_ms;
    struct error names = { "" }, limit;
    int absent = 0;

    for (const struct fault *fault = context->failures.stragglers; fault; fault = fault->next)
        if (fault->comm == request->comm->entry.id && fault->code == (int32_t)request->place &&
            absent++ < MAX_NAMED)
            error_append(&names, "%srank %d on %s %s", absent > 1 ? ", " : "", fault->rank,
                         node_name_of(context, fault->rank), fault->text);
    if (absent > MAX_NAMED)
        error_append(&names, ", and so on for at least %d more", absent - MAX_NAMED);
    if (absent == 0)
        error_format(&names, "no rank is known to be missing");
    if (absent == 0 && awaited >= 0)
        error_append(&names, ", but rank %d on %s has not answered", awaited,
                     node_name_of(context, awaited));
    if (request->missed_ms)
        error_format(&limit, "its timeout of %g s", request->missed_ms / 1000.0);
    else
        error_format(&limit, "GCOLL_COLLECTIVE_TIMEOUT=%u.%03u seconds", timeout_ms / 1000,
                     timeout_ms % 1000);
    failure_raise(
        request->comm, GCOLL_ERR_TIMEOUT,
        "%s has waited in collective number %u for %s: %s; find out why, or raise the timeout",
        own_name(context), request->number, limit.text, names.text);
}

/* A send or receive knows whom it waits for. */
static void message_miss(const struct gcoll_request *request)
{
    const struct context *context = request->context;
    struct error peer = { "any rank" };

    if (!request->probe.source) {
        int rank = comm_world_rank(request->comm, request->call.root);

        error_format(&peer, "rank %d on %s", rank, node_name_of(context, rank));
    }
    failure_raise(request->comm, GCOLL_ERR_TIMEOUT,
                  "%s has waited for its timeout of %g s for %s to %s a message with tag %d; find "
                  "out why, or raise the timeout",
                  own_name(context), request->missed_ms / 1000.0, peer.text,
                  request->call.collective == COLLECTIVE_SEND ? "receive" : "send",
                  request->call.tag);
}

int64_t deadline_check(struct gcoll_request *request, int awaited, int64_t now_ms)
{
    uint32_t timeout_ms = request->context->table->collective_timeout_ms;
    int64_t gap_ms = now_ms - request->counted_ms;
    bool waits = request->awaited || request->tested || request->holds_stream || request->callback;

    if (collective_is_point_to_point(request->call.collective)) {
        if (request->missed_ms)
            message_miss(request);
        return -1;
    }
    request->counted_ms = now_ms;
    request->tested = false;
    if (!request->missed_ms && (timeout_ms == 0 || !waits))
        return -1;
    request->waited_ms += gap_ms < LONGEST_GAP_MS ? gap_ms : LONGEST_GAP_MS;
    int64_t left_ms = timeout_ms - request->waited_ms;

    if (!request->missed_ms && left_ms > 0)
        return left_ms < CHECK_MS ? left_ms : CHECK_MS;
    if (!request->stragglers_ms) {
        request->stragglers_ms = now_ms;
        stragglers_ask(request);
    }
    if (now_ms < request->stragglers_ms + STRAGGLERS_MS)
        return request->stragglers_ms + STRAGGLERS_MS - now_ms;
    deadline_miss(request, awaited);
    return -1;
}
