#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "reduce/half.h"
#include "tests/gpu/doubles/nccl_comm.h"

enum {
    MAX_TRANSFERS = 4 * DOUBLE_MAX_RANKS,
    EVERY_RANK = -1
};

struct transfer {
    bool sends, done;
    int peer;
    char *data;
    size_t bytes, moved;
    void *request;
};

/* Transfers that run at once, and then perhaps a reduction of what they brought. */
struct operation {
    struct ncclComm *comm;
    void *stream;
    bool paired;
    int count;
    struct transfer transfers[MAX_TRANSFERS];
    char *parts, *result;
    size_t elements;
    ncclDataType_t type;
    ncclRedOp_t op;
};

static _Thread_local struct operation *group;
static _Thread_local int group_depth;

static size_t width_of(ncclDataType_t type)
{
    DEMAND(type >= ncclInt8 && type <= ncclBfloat16);
    return type <= ncclUint8                                               ? 1
           : type == ncclFloat16 || type == ncclBfloat16                   ? 2
           : type == ncclInt64 || type == ncclUint64 || type == ncclDouble ? 8
                                                                           : 4;
}

static bool plugin_step(struct ncclComm *comm, struct transfer *t)
{
    const struct net_transfers *net = &comm->plugin->transfers;
    void *flow = comm->flows[t->sends][t->peer], *data = t->data, *memory = NULL;
    int size = (int)t->bytes, tag = 0, done = 0, result = 0;

    if (!t->request)
        result = t->sends ? net->send(flow, data, size, tag, memory, &t->request)
                          : net->receive(flow, 1, &data, &size, &tag, &memory, &t->request);
    DEMAND(result || t->request);
    if (result || (result = net->test(t->request, &done, &size)))
        comm->transfer_error = result;
    DEMAND(size == (int)t->bytes);
    return t->done = done;
}

static bool mailbox_step(const struct ncclComm *comm, struct transfer *t)
{
    struct mailbox *box = t->sends ? &comm->meeting->mailboxes[comm->rank][t->peer]
                                   : &comm->meeting->mailboxes[t->peer][comm->rank];
    size_t left = t->bytes - t->moved, part = left < DOUBLE_CHUNK_BYTES ? left : DOUBLE_CHUNK_BYTES;

    if (box->full == t->sends)
        return false;
    if (t->sends && left == 0)
        return t->done = true;
    if (t->sends)
        box->total = t->bytes;
    /* As on a GPU, unequal sizes only hang. */
    if (box->total != t->bytes)
        return false;
    memcpy(t->sends ? box->chunk : t->data + t->moved, t->sends ? t->data + t->moved : box->chunk,
           part);
    t->moved += part;
    t->done = !t->sends && t->moved == t->bytes;
    box->full = t->sends;
    return true;
}

/* What a peer has left behind still arrives. */
static bool transfer_step(struct ncclComm *comm, struct transfer *t)
{
    if (comm->plugin)
        return plugin_step(comm, t);
    bool gone = double_peer_is_gone(comm, t->peer), moved = mailbox_step(comm, t);

    if (gone && !moved)
        comm->transfer_error = ncclRemoteError;
    return moved;
}

static void transfers_run(struct operation *operation)
{
    for (int left = 1, idle = 0; left && !operation->comm->aborted;) {
        bool behind[2][DOUBLE_MAX_RANKS] = { { false } }, moved = false;

        left = 0;
        for (struct transfer *t = operation->transfers; t < operation->transfers + operation->count;
             t++) {
            if (!t->done && !behind[t->sends][t->peer])
                moved |= transfer_step(operation->comm, t);
            behind[t->sends][t->peer] |= !t->done;
            left += !t->done;
        }
        idle = moved ? 0 : idle + 1;
        if (idle > 0)
            usleep(idle < 100 ? 20 : 1000);
    }
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types */
#define COMBINE(stored, wide, widen, narrow, least, most)                                          \
    for (size_t i = 0; i < operation->elements; i++) {                                             \
        wide a = widen(((stored *)to)[i]), b = widen(((const stored *)from)[i]);                   \
        ((stored *)to)[i] = narrow(op == ncclSum    ? a + b                                        \
                                   : op == ncclProd ? a * b                                        \
                                   : op == ncclMin  ? least                                        \
                                                    : most);                                        \
    }                                                                                              \
    break
#define INTEGERS(stored)                                                                           \
    COMBINE(stored, uint64_t, (uint64_t), (stored),                                                \
            (stored)a<(stored)b ? a : b, (stored)a>(stored) b ? a : b)
#define FLOATS(stored, wide, widen, narrow)                                                        \
    COMBINE(stored, wide, widen, narrow, isnan(a) || b < a ? b : a, isnan(a) || b > a ? b : a)
/* NOLINTEND(bugprone-macro-parentheses) */

static void combine(const struct operation *operation, void *to, const void *from)
{
    ncclRedOp_t op = operation->op;

    switch (operation->type) {
    case ncclInt8:
        INTEGERS(int8_t); /* NOLINT(bugprone-signed-char-misuse) */
    case ncclUint8:
        INTEGERS(uint8_t);
    case ncclInt32:
        INTEGERS(int32_t);
    case ncclUint32:
        INTEGERS(uint32_t);
    case ncclInt64:
        INTEGERS(int64_t);
    case ncclUint64:
        INTEGERS(uint64_t);
    case ncclFloat16:
        FLOATS(uint16_t, float, float16_widen, float16_narrow);
    case ncclBfloat16:
        FLOATS(uint16_t, float, bfloat16_widen, bfloat16_narrow);
    case ncclFloat32:
        FLOATS(float, float, (float), (float));
    default:
        FLOATS(double, double, (double), (double));
    }
}

static void operation_run(void *argument)
{
    struct operation *operation = argument;

    transfers_run(operation);
    if (operation->parts) {
        size_t bytes = operation->elements * width_of(operation->type);

        for (int rank = 1; rank < operation->comm->size; rank++)
            combine(operation, operation->parts, operation->parts + rank * bytes);
        memcpy(operation->result, operation->parts, bytes);
        free(operation->parts);
    }
}

static struct operation *operation_begin(ncclComm_t comm, void *stream, const char *function)
{
    struct operation *operation = group ? group : calloc(1, sizeof(*operation));

    double_trace(function);
    DEMAND(operation && !comm->ended && double_current == comm->ordinal);
    DEMAND(comm->state != ncclInProgress);
    DEMAND(!group || (group->comm == comm && group->stream == stream));
    operation->comm = comm;
    operation->stream = stream;
    return operation;
}

static _Atomic unsigned *handshakes_of(const struct ncclComm *comm, bool sends, int peer)
{
    return comm->meeting->mailboxes[sends ? comm->rank : peer][sends ? peer : comm->rank]
        .handshakes;
}

/* The first send or receive with a peer holds the host until that peer is in the matching group,
 * and has met all its own new peers there. */
static void peers_connect(const struct operation *operation)
{
    const struct ncclComm *comm = operation->comm;
    const struct transfer *end = operation->transfers + operation->count, *fresh[MAX_TRANSFERS];
    bool seen[2][DOUBLE_MAX_RANKS] = { { false } }, again = getenv("DOUBLE_RECONNECT");
    int count = 0;

    for (const struct transfer *t = operation->transfers; t < end; t++) {
        if (!seen[t->sends][t->peer] &&
            (again || !handshakes_of(comm, t->sends, t->peer)[t->sends]))
            fresh[count++] = t;
        seen[t->sends][t->peer] = true;
    }
    for (int step = 0; step < 2; step++) {
        for (int i = 0; i < count; i++)
            handshakes_of(comm, fresh[i]->sends, fresh[i]->peer)[fresh[i]->sends]++;
        for (int i = 0; i < count; i++) {
            _Atomic unsigned *steps = handshakes_of(comm, fresh[i]->sends, fresh[i]->peer);

            while (steps[!fresh[i]->sends] < steps[fresh[i]->sends] && !comm->aborted)
                usleep(20);
        }
    }
}

/* A communicator's operations run in order, whatever their streams. */
static ncclResult_t operation_launch(void *argument)
{
    struct operation *operation = argument;
    struct ncclComm *comm = operation->comm;
    void *stream = operation->stream;

    if (operation->paired)
        peers_connect(operation);
    if (comm->last.stream)
        double_await(stream, &comm->last);
    double_queue(stream, operation_run, operation);
    double_record(&comm->last, stream);
    return ncclSuccess;
}

static ncclResult_t operation_end(struct operation *operation)
{
    group = group_depth ? operation : NULL;
    return group ? ncclSuccess : double_comm_run(operation->comm, operation_launch, operation);
}

ncclResult_t ncclGroupStart(void)
{
    group_depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    DEMAND(group_depth > 0);
    group_depth--;
    return group ? operation_end(group) : ncclSuccess;
}

static char *buffer_reach(const void *buffer, size_t count, ncclDataType_t type)
{
    DEMAND(count > 0 && (uintptr_t)buffer % width_of(type) == 0);
    return double_reach(buffer, count * width_of(type));
}

static void transfer_add(struct operation *operation, bool sends, int peer, char *data,
                         size_t bytes)
{
    DEMAND(operation->count < MAX_TRANSFERS && peer >= 0 && peer < operation->comm->size);
    operation->transfers[operation->count++] =
        (struct transfer){ .sends = sends, .peer = peer, .data = data, .bytes = bytes };
}

/* The transfers of a group run in no order. */
static ncclResult_t paired_add(bool sends, const void *buffer, size_t count, ncclDataType_t type,
                               int peer, struct operation *operation)
{
    char *data = buffer_reach(buffer, count, type);
    size_t bytes = count * width_of(type);

    for (const struct transfer *t = operation->transfers;
         t < operation->transfers + operation->count; t++)
        DEMAND((sends && t->sends) || data + bytes <= t->data || t->data + t->bytes <= data);
    operation->paired = true;
    transfer_add(operation, sends, peer, data, bytes);
    return operation_end(operation);
}

ncclResult_t ncclSend(const void *in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return paired_add(true, in, count, type, peer, operation_begin(comm, stream, __func__));
}

ncclResult_t ncclRecv(void *out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return paired_add(false, out, count, type, peer, operation_begin(comm, stream, __func__));
}

/* The small buffer is either apart from the large one, or this rank's block of it. */
static void placement_check(const char *small, const char *large, size_t bytes, int rank, int size)
{
    DEMAND(small == large + rank * bytes || small + bytes <= large ||
           large + size * bytes <= small);
}

static void spread_add(struct operation *operation, int root, const void *in, void *out,
                       size_t count, ncclDataType_t type)
{
    const struct ncclComm *comm = operation->comm;
    size_t bytes = count * width_of(type);

    for (int peer = 0; peer < comm->size && root == comm->rank; peer++)
        if (peer != root || in != out)
            transfer_add(operation, true, peer, buffer_reach(in, count, type), bytes);
    if (root != comm->rank || in != out)
        transfer_add(operation, false, root, buffer_reach(out, count, type), bytes);
}

ncclResult_t ncclBroadcast(const void *in, void *out, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream)
{
    struct operation *operation = operation_begin(comm, stream, __func__);

    spread_add(operation, root, in, out, count, type);
    return operation_end(operation);
}

ncclResult_t ncclAllGather(const void *in, void *out, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream)
{
    struct operation *operation = operation_begin(comm, stream, __func__);

    placement_check(in, out, count * width_of(type), comm->rank, comm->size);
    for (int root = 0; root < comm->size; root++)
        spread_add(operation, root, in, (char *)out + root * count * width_of(type), count, type);
    return operation_end(operation);
}

/* Each rank that gets a result is sent every rank's part. */
static ncclResult_t reduction_add(struct operation *operation, const char *in, size_t stride,
                                  void *out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                                  int root)
{
    const struct ncclComm *comm = operation->comm;
    size_t bytes = count * width_of(type);

    DEMAND(group_depth == 0 && op >= ncclSum && op < ncclAvg);
    if (root == EVERY_RANK || root == comm->rank) {
        placement_check(out, in, bytes, stride ? comm->rank : 0, stride ? comm->size : 1);
        operation->parts = malloc(comm->size * bytes + 1);
        operation->result = buffer_reach(out, count, type);
    }
    operation->elements = count;
    operation->type = type;
    operation->op = op;
    for (int peer = 0; peer < comm->size; peer++) {
        if (root == EVERY_RANK || root == peer)
            transfer_add(operation, true, peer, buffer_reach(in + peer * stride, count, type),
                         bytes);
        if (operation->parts)
            transfer_add(operation, false, peer, operation->parts + peer * bytes, bytes);
    }
    return operation_end(operation);
}

ncclResult_t ncclReduce(const void *in, void *out, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
    return reduction_add(operation_begin(comm, stream, __func__), in, 0, out, count, type, op,
                         root);
}

ncclResult_t ncclAllReduce(const void *in, void *out, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    return reduction_add(operation_begin(comm, stream, __func__), in, 0, out, count, type, op,
                         EVERY_RANK);
}

ncclResult_t ncclReduceScatter(const void *in, void *out, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    return reduction_add(operation_begin(comm, stream, __func__), in, count * width_of(type), out,
                         count, type, op, EVERY_RANK);
}
