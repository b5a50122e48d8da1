/* Sends and receives host messages. Each is a batch of one transfer. An extra count keeps it off
 * the ready list, so its owner polls it. */
#include "core/p2p/host_message.h"

#include "core/fault/failure.h"

static struct batch *message_post(struct gcoll_request *owner, struct host_message_label label,
                                  bool sends, char *data, size_t bytes)
{
    struct envelope envelope =
        request_envelope(owner, label.round_id, label.piece, label.block_count);
    struct batch *message = pool_take(&owner->context->pool, sizeof(*message));

    if (!message) {
        failure_for_memory(owner->context);
        return NULL;
    }
    batch_init(message, owner, message);
    message->pending = 1;
    if (owner->comm->error)
        return message;
    if (sends)
        transfer_send(message, label.rank, &envelope, data, bytes);
    else
        transfer_recv(message, label.rank, &envelope, data, NULL, bytes, 0);
    return message;
}

struct batch *host_message_send(struct gcoll_request *owner, struct host_message_label label,
                                const void *data, size_t bytes)
{
    return message_post(owner, label, true, (char *)data, bytes);
}

struct batch *host_message_recv(struct gcoll_request *owner, struct host_message_label label,
                                void *data, size_t bytes)
{
    return message_post(owner, label, false, data, bytes);
}

void host_message_free(struct batch **message)
{
    if (!*message)
        return;
    struct context *context = (*message)->request->context;

    batch_cancel(*message);
    transfers_deregister(context, *message);
    LIST_REMOVE(*message, others);
    pool_give(&context->pool, *message, sizeof(**message));
    *message = NULL;
}
