#include "gpu/parcel.h"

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
    CONTENTS_OFFSET = sizeof(struct gcoll_request) + sizeof(struct lane),
    PARCEL_BYTES = CONTENTS_OFFSET + sizeof(struct contents)
};

static struct contents *contents_of(struct gcoll_request *parcel)
{
    return (struct contents *)((char *)parcel + CONTENTS_OFFSET);
}

static void parcel_round(const struct phase *phase, int k, struct round *round)
{
    struct lane *lane = (struct lane *)round;
    const struct contents *contents = contents_of(lane->request);
    struct peer *peer = peer_get(comm_world_rank(lane->request->comm, phase->shape->root));

    (void)k;
    if (peer && contents->sends)
        transfer_send(lane, peer, &contents->envelope, contents->data, contents->bytes);
    else if (peer)
        transfer_recv(lane, peer, &contents->envelope, contents->data, NULL, contents->bytes, 0);
}

static void parcel_plan(struct schedule *schedule)
{
    schedule_add(schedule, parcel_round, 1, (struct group){ .index = 0 });
}

static struct gcoll_request *parcel_post(const struct gcoll_request *owner,
                                         struct parcel_label label, struct contents contents)
{
    static const struct algorithm algorithm = { .name = "parcel", .plan = parcel_plan };
    struct gcoll_request *parcel = pool_take(PARCEL_BYTES);

    if (!parcel) {
        failure_for_memory();
        return NULL;
    }
    *parcel = (struct gcoll_request){
        .comm = owner->comm,
        .call = { .collective = owner->call.collective, .root = owner->call.root },
        .shape = { .root = label.rank },
        .choice = { .algorithm = &algorithm, .segments = 1, .lanes = 1 },
        .signature = owner->signature,
        .number = owner->number,
        .history = owner->history,
        .place = owner->place,
        .is_parcel = true,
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
    *contents_of(parcel) = contents;
    lanes_init(parcel);
    lanes_start(parcel);
    return parcel;
}

struct gcoll_request *parcel_send(const struct gcoll_request *owner, struct parcel_label label,
                                  const void *data, size_t bytes)
{
    return parcel_post(owner, label,
                       (struct contents){ .sends = true, .data = (char *)data, .bytes = bytes });
}

struct gcoll_request *parcel_recv(const struct gcoll_request *owner, struct parcel_label label,
                                  void *data, size_t bytes)
{
    return parcel_post(owner, label, (struct contents){ .data = data, .bytes = bytes });
}

void parcel_free(struct gcoll_request **parcel)
{
    if (!*parcel)
        return;
    if ((*parcel)->running)
        lanes_run_ready();
    if ((*parcel)->running)
        lanes_cancel(*parcel);
    transfers_release_buffers(*parcel);
    pool_give(*parcel, PARCEL_BYTES);
    *parcel = NULL;
}
