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

    rank_list_write(comm->members, comm->size, query.text, sizeof(query.text));
    agent_client_tell(comm->context, &query, -1);
}

static void deadline_miss(const struct gcoll_request *request, int awaited)
{
    const struct context *context = request->context;
    uint32_t timeout_ms = context->table->collective_timeout_ms;
    struct error names = { "" };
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
    failure_raise(
        request->comm, GCOLL_ERR_TIMEOUT,
        "%s has waited in collective number %u for "
        "GCOLL_COLLECTIVE_TIMEOUT=%u.%03u seconds: %s; find out why, or raise the timeout",
        own_name(context), request->number, timeout_ms / 1000, timeout_ms % 1000, names.text);
}

int64_t deadline_check(struct gcoll_request *request, int awaited, int64_t now_ms)
{
    uint32_t timeout_ms = request->context->table->collective_timeout_ms;
    int64_t gap_ms = now_ms - request->counted_ms;
    bool waits = request->awaited || request->tested || request->holds_stream;

    request->counted_ms = now_ms;
    request->tested = false;
    if (timeout_ms == 0 || !waits)
        return -1;
    request->waited_ms += gap_ms < LONGEST_GAP_MS ? gap_ms : LONGEST_GAP_MS;
    int64_t left_ms = timeout_ms - request->waited_ms;

    if (left_ms > 0)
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
