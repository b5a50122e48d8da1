/* Runs a host message as a request whose schedule is one send or one receive. */
#include "gpu/host_message.h"

#include "core/fault/failure.h"
#include "core/p2p/transfer.h"
#include "util/pool.h"

struct contents {
    struct envelope envelope;
    bool sends;
    char *data;
    size_t bytes;
};

enum {
    CONTENTS_OFFSET = sizeof(struct gcoll_request) + sizeof(struct executor),
    HOST_MESSAGE_BYTES = CONTENTS_OFFSET + sizeof(struct contents)
};

static struct contents *contents_of(struct gcoll_request *host_message)
{
    return (struct contents *)((char *)host_message + CONTENTS_OFFSET);
}

static void host_message_round(const struct phase *phase, int k, struct round *round)
{
    struct executor *executor = (struct executor *)round;
    const struct contents *contents = contents_of(executor->request);
    struct peer *peer = peer_get(comm_world_rank(executor->request->comm, phase->shape->root));

    (void)k;
    if (peer && contents->sends)
        transfer_send(executor, peer, &contents->envelope, contents->data, contents->bytes);
    else if (peer)
        transfer_recv(executor, peer, &contents->envelope, contents->data, NULL, contents->bytes,
                      0);
}

static void host_message_plan(struct schedule *schedule)
{
    schedule_add(schedule, host_message_round, 1, (struct group){ .index = 0 });
}

static struct gcoll_request *host_message_post(const struct gcoll_request *owner,
                                               struct host_message_label label,
                                               struct contents contents)
{
    static const struct algorithm algorithm = { .name = "parcel", .plan = host_message_plan };
    struct gcoll_request *host_message = pool_take(HOST_MESSAGE_BYTES);

    if (!host_message) {
        failure_for_memory();
        return NULL;
    }
    *host_message = (struct gcoll_request){
        .comm = owner->comm,
        .call = { .collective = owner->call.collective, .root = owner->call.root },
        .shape = { .root = label.rank },
        .choice = { .algorithm = &algorithm, .segments = 1, .executors = 1 },
        .signature = owner->signature,
        .number = owner->number,
        .history = owner->history,
        .place = owner->place,
        .is_host_message = true,
    };
    contents.envelope = (struct envelope){
        .comm = owner->comm->id,
        .number = owner->number,
        .step = label.step,
        .piece = label.piece,
        .call = owner->signature.call,
        .extent = owner->signature.extent | label.block_count,
        .history = owner->history,
    };
    *contents_of(host_message) = contents;
    executors_init(host_message);
    executors_start(host_message);
    return host_message;
}

struct gcoll_request *host_message_send(const struct gcoll_request *owner,
                                        struct host_message_label label, const void *data,
                                        size_t bytes)
{
    return host_message_post(
        owner, label, (struct contents){ .sends = true, .data = (char *)data, .bytes = bytes });
}

struct gcoll_request *host_message_recv(const struct gcoll_request *owner,
                                        struct host_message_label label, void *data, size_t bytes)
{
    return host_message_post(owner, label, (struct contents){ .data = data, .bytes = bytes });
}

void host_message_free(struct gcoll_request **host_message)
{
    if (!*host_message)
        return;
    if ((*host_message)->running)
        executors_run_ready();
    if ((*host_message)->running)
        executors_cancel(*host_message);
    transfers_release_buffers(*host_message);
    pool_give(*host_message, HOST_MESSAGE_BYTES);
    *host_message = NULL;
}
