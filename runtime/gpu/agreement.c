/* The rounds of the exchange that agreement.h describes. */
#include "gpu/agreement.h"

#include "core/fault/failure.h"

static void round_post(struct agreement *agreement, struct gcoll_request *request)
{
    bool pairwise = agreement->pairwise;
    const struct gcoll_comm *comm = request->comm;
    int next = wrap(comm->rank + agreement->distance, comm->size);
    int previous = wrap(comm->rank - agreement->distance, comm->size);
    uint32_t round_id =
        (uint32_t)agreement->distance << HOST_MESSAGE_KIND_BITS | HOST_MESSAGE_AGREEMENT;
    struct host_message_label to = { next, round_id, request->starts,
                                     pairwise ? request->shape.in.counts[next] : 0 };
    struct host_message_label from = { previous, round_id, request->starts,
                                       pairwise ? request->shape.out.counts[previous] : 0 };

    agreement->sending =
        host_message_send(request, to, &agreement->order, sizeof(agreement->order));
    agreement->receiving =
        host_message_recv(request, from, &agreement->peer_order, sizeof(agreement->peer_order));
}

static void order_check(const struct agreement *agreement, const struct gcoll_request *request)
{
    struct gcoll_comm *comm = request->comm;

    if (agreement->peer_order != agreement->order)
        failure_raise(comm, GCOLL_ERR_MISMATCH,
                      "ranks disagree about collective number %u: ranks %d and %d start it at "
                      "different points; on NCCL, start collectives in one order",
                      request->number,
                      comm_world_rank(comm, wrap(comm->rank - agreement->distance, comm->size)),
                      comm->context->rank);
}

bool agreement_advance(struct agreement *agreement, struct gcoll_request *request)
{
    const struct gcoll_comm *comm = request->comm;

    while (agreement->distance < comm->size) {
        if (comm->error || !host_message_has_ended(agreement->sending) ||
            !host_message_has_ended(agreement->receiving))
            return false;
        if (agreement->distance > 0)
            order_check(agreement, request);
        agreement_release(agreement);
        agreement->distance +=
            agreement->pairwise || agreement->distance == 0 ? 1 : agreement->distance;
        if (agreement->distance < comm->size && !comm->error)
            round_post(agreement, request);
    }
    return !comm->error;
}

void agreement_release(struct agreement *agreement)
{
    host_message_free(&agreement->sending);
    host_message_free(&agreement->receiving);
}
