/* The RDMA transport's module for libibverbs: a reliable connection for each peer, and on each NIC
 * one completion queue and, if the device has such, one shared receive queue. NICs last as long as
 * the process. */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "transport/rdma/fabric_driver.h"
#include "transport/rdma/verbs/verbs_gid.h"

enum {
    FRAGMENT_BYTES = 16 << 10,
    RECEIVE_COUNT = 128,
    /* Without a shared receive queue: for each connection, and the most connections. */
    CONNECTION_RECEIVE_COUNT = 16,
    MAX_RECEIVING_CONNECTIONS = 2048,
    POLL_BATCH = 16,
    MAX_READS = 16,
    MAX_GIDS = 256, /* an address handle has one byte for the index */
    SEQUENCE_MASK = 0xffffff,
    MAX_CONNECTIONS = 256, /* each has a send queue of 16 KiB */
    /* In the encodings of the InfiniBand specification. */
    ACK_TIMEOUT_268_MS = 16,
    RETRIES = 6, /* soft-RoCE takes 7 to mean for ever */
    RNR_DELAY_640_US = 12,
    RNR_FOR_EVER = 7,
};

/* No call tells how much a device sends inline. These are tried in turn. */
static const uint32_t inline_sizes[] = { 220, 128, 96, 48, 0 };

struct verbs_address {
    union ibv_gid gid;
    uint32_t queue_pair, sequence;
    uint16_t lid;
    uint8_t mtu, reads;
};

struct verbs_nic {
    struct nic nic;
    struct ibv_context *context;
    struct ibv_pd *domain;
    struct ibv_comp_channel *events;
    struct ibv_cq *completions;
    struct ibv_srq *receives; /* or NULL */
    const struct table_fabric *plan;
    struct verbs_address address; /* without a connection's part */
    int port, gid_index, partition_index;
    bool global;                 /* packets need a global route header */
    const uint32_t *inline_size; /* the greatest that may still work */
    int max_completions;
    int connection_room; /* how many more the completion queue could serve */
};

struct verbs_connection {
    struct connection connection;
    struct verbs_nic *nic;
    struct ibv_qp *queue_pair;
    uint32_t sequence, inline_bytes;
};

struct verbs_region {
    struct region region;
    struct ibv_mr *memory;
};

static int call_fail(struct error *error, const char *call, int cause)
{
    error_format(error, "%s failed (%s)", call, strerror(cause));
    errno = cause;
    return -1;
}

static int device_open(struct verbs_nic *nic, const char *name, struct error *error)
{
    struct ibv_device **devices = ibv_get_device_list(NULL), **each = devices;

    while (each && *each && strcmp(ibv_get_device_name(*each), name) != 0)
        each++;
    bool listed = each && *each;

    nic->context = listed ? ibv_open_device(*each) : NULL;
    int cause = errno;

    if (devices)
        ibv_free_device_list(devices);
    errno = ENODEV;
    if (!listed)
        return error_set(error, "libibverbs does not list it; check that /dev/infiniband and the "
                                "device's provider library are there");
    return nic->context ? 0 : call_fail(error, "ibv_open_device", cause);
}

static int gid_read(void *source, int index, struct ibv_gid_entry *entry)
{
    const struct verbs_nic *nic = source;

    return ibv_query_gid_ex(nic->context, nic->port, index, entry, 0);
}

static int least(int a, int b)
{
    return a < b ? a : b;
}

static uint16_t partition_key_read(void *source, int index)
{
    const struct verbs_nic *nic = source;
    __be16 key;

    return ibv_query_pkey(nic->context, nic->port, index, &key) == 0 ? be16toh(key) : 0;
}

static int partition_choose(struct verbs_nic *nic, int entry_count, struct error *error)
{
    uint16_t wanted = nic->plan->partition_key;

    nic->partition_index = partition_find(wanted, entry_count, partition_key_read, nic);
    if (nic->partition_index >= 0)
        return 0;
    error_format(error, "it is not in partition %#x; set partition-key to auto", wanted);
    for (int index = 0; index < entry_count; index++)
        if (partition_key_read(nic, index) & PARTITION_MASK)
            error_append(error, " or %#x", partition_key_read(nic, index));
    errno = EINVAL;
    return -1;
}

static int port_describe(struct verbs_nic *nic, const struct table_port *port, struct error *error)
{
    struct ibv_device_attr device;
    struct ibv_port_attr state;
    int cause;

    nic->port = port->number;
    if ((cause = ibv_query_device(nic->context, &device)) ||
        (cause = ibv_query_port(nic->context, port->number, &state)))
        return call_fail(error, "ibv_query_port", cause);
    errno = ENETDOWN;
    if (state.state != IBV_PORT_ACTIVE)
        return error_set(error, "it is not active; check it with ibstat");
    bool roce = state.link_layer == IBV_LINK_LAYER_ETHERNET;

    nic->global = roce || state.flags & IBV_QPF_GRH_REQUIRED;
    nic->max_completions = device.max_cqe;
    nic->address.lid = state.lid;
    nic->address.mtu = state.active_mtu;
    nic->address.reads = least(MAX_READS, least(device.max_qp_rd_atom, device.max_qp_init_rd_atom));
    if (!roce) {
        if (partition_choose(nic, state.pkey_tbl_len, error) < 0)
            return -1;
        return ibv_query_gid(nic->context, port->number, 0, &nic->address.gid)
                   ? call_fail(error, "ibv_query_gid", errno)
                   : 0;
    }
    nic->gid_index =
        gid_find(port, least(state.gid_tbl_len, MAX_GIDS), gid_read, nic, &nic->address.gid);
    errno = EADDRNOTAVAIL;
    if (nic->gid_index < 0)
        return error_set(error, "no RoCE v2 GID has the rail's address; enable RoCE v2 there");
    return 0;
}

static int queues_create(struct verbs_nic *nic, struct error *error)
{
    struct ibv_srq_init_attr receives = { .attr = { .max_wr = RECEIVE_COUNT, .max_sge = 1 } };
    int receive_count;

    if (!(nic->domain = ibv_alloc_pd(nic->context)))
        return call_fail(error, "ibv_alloc_pd", errno);
    if (!(nic->events = ibv_create_comp_channel(nic->context)) ||
        fcntl(nic->events->fd, F_SETFL, O_NONBLOCK) < 0)
        return call_fail(error, "ibv_create_comp_channel", errno);
    if ((nic->receives = ibv_create_srq(nic->domain, &receives))) {
        nic->nic.receive_count = receive_count = RECEIVE_COUNT;
        nic->connection_room = INT_MAX;
    } else {
        nic->nic.connection_receive_count = CONNECTION_RECEIVE_COUNT;
        nic->connection_room =
            least(MAX_RECEIVING_CONNECTIONS,
                  (nic->max_completions - FABRIC_NIC_DEPTH) / CONNECTION_RECEIVE_COUNT);
        receive_count = nic->connection_room * CONNECTION_RECEIVE_COUNT;
    }
    nic->completions =
        ibv_create_cq(nic->context, FABRIC_NIC_DEPTH + receive_count, NULL, nic->events, 0);
    if (!nic->completions)
        return call_fail(error, "ibv_create_cq", errno);
    return 0;
}

/* For a NIC that has not opened, and so has no completion queue. */
static void nic_destroy(struct verbs_nic *nic)
{
    int cause = errno;

    if (nic->receives)
        ibv_destroy_srq(nic->receives);
    if (nic->events)
        ibv_destroy_comp_channel(nic->events);
    if (nic->domain)
        ibv_dealloc_pd(nic->domain);
    if (nic->context)
        ibv_close_device(nic->context);
    free(nic);
    errno = cause;
}

static struct nic *verbs_open(const struct table_port *port, const struct table_fabric *plan,
                              struct error *error)
{
    struct verbs_nic *nic = calloc(1, sizeof(*nic));

    if (!nic) {
        call_fail(error, "calloc", ENOMEM);
        return NULL;
    }
    nic->plan = plan;
    if (device_open(nic, port->device, error) < 0 || port_describe(nic, port, error) < 0 ||
        queues_create(nic, error) < 0) {
        nic_destroy(nic);
        return NULL;
    }
    nic->inline_size = inline_sizes;
    /* On an old kernel, a fork would take registered pages from under the NIC. */
    nic->nic.reads = nic->address.reads > 0 && ibv_is_fork_initialized() == IBV_FORK_UNNEEDED;
    nic->nic.fragment_bytes = FRAGMENT_BYTES;
    nic->nic.locks = nic->nic.acknowledges = true;
    nic->nic.wake_fd = nic->events->fd;
    return &nic->nic;
}

static int verbs_refresh(struct nic *nic, const struct table_port *port, struct error *error)
{
    int result = port_describe((struct verbs_nic *)nic, port, error);

    /* A port's GIDs come back a moment after it has. */
    errno = ENETDOWN;
    return result;
}

static struct ibv_qp *queue_pair_of(struct connection *connection)
{
    return ((struct verbs_connection *)connection)->queue_pair;
}

/* Some devices refuse an inline size without setting errno, so any failure may mean that. */
static struct ibv_qp *queue_pair_create(struct verbs_nic *nic, struct error *error)
{
    for (const uint32_t *size = nic->inline_size;; size++) {
        struct ibv_qp_init_attr wanted = {
            .send_cq = nic->completions,
            .recv_cq = nic->completions,
            .srq = nic->receives,
            .cap = { FABRIC_CONNECTION_DEPTH, nic->nic.connection_receive_count, 1, !nic->receives,
                     *size },
            .qp_type = IBV_QPT_RC,
            .sq_sig_all = 1,
        };

        errno = 0;
        struct ibv_qp *queue_pair = ibv_create_qp(nic->domain, &wanted);

        if (queue_pair) {
            nic->inline_size = size;
            return queue_pair;
        }
        if (*size == 0) {
            call_fail(error, "ibv_create_qp", errno ? errno : EINVAL);
            return NULL;
        }
    }
}

/* From this state on, a queue pair takes receives. */
static int queue_pair_init(const struct verbs_nic *nic, struct ibv_qp *queue_pair,
                           struct error *error)
{
    struct ibv_qp_attr attributes = { .qp_state = IBV_QPS_INIT,
                                      .port_num = nic->port,
                                      .pkey_index = nic->partition_index,
                                      .qp_access_flags = IBV_ACCESS_REMOTE_READ };
    int cause = ibv_modify_qp(queue_pair, &attributes,
                              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);

    if (cause == 0)
        return 0;
    ibv_destroy_qp(queue_pair);
    return call_fail(error, "ibv_modify_qp", cause);
}

static struct connection *verbs_prepare(struct nic *base, struct fabric_address *own,
                                        struct error *error)
{
    struct verbs_nic *nic = (struct verbs_nic *)base;
    struct verbs_address address = nic->address;

    /* Those that have been closed make room in a moment. */
    if (nic->connection_room <= 0) {
        error_format(error, "its completion queue has no room for another connection");
        errno = ENETDOWN;
        return NULL;
    }
    struct verbs_connection *connection = calloc(1, sizeof(*connection));

    if (!connection || getrandom(&address.sequence, sizeof(address.sequence), 0) < 0) {
        call_fail(error, connection ? "getrandom" : "calloc", errno);
        free(connection);
        return NULL;
    }
    if (!(connection->queue_pair = queue_pair_create(nic, error)) ||
        queue_pair_init(nic, connection->queue_pair, error) < 0) {
        free(connection);
        return NULL;
    }
    nic->connection_room--;
    connection->nic = nic;
    connection->inline_bytes = *nic->inline_size;
    connection->sequence = address.sequence &= SEQUENCE_MASK;
    address.queue_pair = connection->queue_pair->qp_num;
    own->length = sizeof(address);
    memcpy(own->bytes, &address, sizeof(address));
    return &connection->connection;
}

static int verbs_connect(struct connection *base, const struct fabric_address *theirs,
                         struct error *error)
{
    static const struct {
        enum ibv_qp_state state;
        int mask;
    } steps[] = {
        { IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER },
        { IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                           IBV_QP_MAX_QP_RD_ATOMIC },
    };
    const struct verbs_connection *connection = (struct verbs_connection *)base;
    const struct verbs_nic *nic = connection->nic;
    struct verbs_address peer;

    memcpy(&peer, theirs->bytes, sizeof(peer));
    struct ibv_qp_attr attributes = {
        .path_mtu = least(nic->address.mtu, peer.mtu),
        .dest_qp_num = peer.queue_pair,
        .rq_psn = peer.sequence,
        .sq_psn = connection->sequence,
        .max_dest_rd_atomic = least(nic->address.reads, peer.reads),
        .max_rd_atomic = least(nic->address.reads, peer.reads),
        .min_rnr_timer = RNR_DELAY_640_US,
        .rnr_retry = RNR_FOR_EVER,
        .timeout = ACK_TIMEOUT_268_MS,
        .retry_cnt = RETRIES,
        .ah_attr = { .grh = { peer.gid, .sgid_index = nic->gid_index, .hop_limit = UINT8_MAX,
                              .traffic_class = nic->plan->traffic_class },
                     .sl = nic->plan->service_level,
                     .dlid = peer.lid,
                     .is_global = nic->global,
                     .port_num = nic->port },
    };

    for (size_t i = 0; i < sizeof(steps) / sizeof(steps[0]); i++) {
        attributes.qp_state = steps[i].state;
        int cause =
            ibv_modify_qp(connection->queue_pair, &attributes, IBV_QP_STATE | steps[i].mask);

        if (cause) {
            error_format(error, "%s cannot connect to its peer (%s); check the fabric",
                         ibv_get_device_name(nic->context->device), strerror(cause));
            /* RoCE looks for a route and a neighbour here, and fails in many ways without. */
            errno = cause == ENOMEM ? ENOMEM : ENETDOWN;
            return -1;
        }
    }
    return 0;
}

static void verbs_disconnect(struct connection *connection)
{
    ibv_modify_qp(queue_pair_of(connection), &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
                  IBV_QP_STATE);
}

static void verbs_release(struct connection *connection)
{
    ((struct verbs_connection *)connection)->nic->connection_room++;
    ibv_destroy_qp(queue_pair_of(connection));
    free(connection);
}

/* Nothing is used before its completion, so the NIC may store in any order. libibverbs drops that
 * flag where the kernel does not know it. */
static struct region *verbs_pin(struct nic *base, void *start, size_t bytes, enum region_use use)
{
    static const unsigned access[] = {
        [REGION_SENT] = 0,
        [REGION_FILLED] = IBV_ACCESS_LOCAL_WRITE,
        [REGION_EXPOSED] = IBV_ACCESS_REMOTE_READ,
    };
    struct verbs_region *region = malloc(sizeof(*region));

    if (!region || !(region->memory = ibv_reg_mr(((struct verbs_nic *)base)->domain, start, bytes,
                                                 access[use] | IBV_ACCESS_RELAXED_ORDERING))) {
        free(region);
        return NULL;
    }
    region->region.remote_key = region->memory->rkey;
    return &region->region;
}

static void verbs_unpin(struct region *region)
{
    ibv_dereg_mr(((struct verbs_region *)region)->memory);
    free(region);
}

static struct ibv_sge element_of(struct sge sge)
{
    return (struct ibv_sge){ (uintptr_t)sge.start, (uint32_t)sge.bytes,
                             ((struct verbs_region *)sge.region)->memory->lkey };
}

/* Some providers give a negative errno. */
static int result_of(int cause)
{
    return -abs(cause);
}

static int verbs_receive(struct nic *base, struct work *work, struct sge to)
{
    struct ibv_sge element = element_of(to);
    struct ibv_recv_wr request = { (uintptr_t)work, .sg_list = &element, .num_sge = 1 }, *refused;

    return result_of(ibv_post_srq_recv(((struct verbs_nic *)base)->receives, &request, &refused));
}

static int verbs_receive_on(struct connection *connection, struct work *work, struct sge to)
{
    struct ibv_sge element = element_of(to);
    struct ibv_recv_wr request = { (uintptr_t)work, .sg_list = &element, .num_sge = 1 }, *refused;

    return result_of(ibv_post_recv(queue_pair_of(connection), &request, &refused));
}

static int verbs_send(struct connection *base, struct work *work, struct sge from)
{
    const struct verbs_connection *connection = (struct verbs_connection *)base;
    struct ibv_sge element = element_of(from);
    struct ibv_send_wr *refused, request = {
        .wr_id = (uintptr_t)work,
        .sg_list = &element,
        .num_sge = 1,
        .opcode = IBV_WR_SEND,
        .send_flags = from.bytes <= connection->inline_bytes ? IBV_SEND_INLINE : 0,
    };

    return result_of(ibv_post_send(connection->queue_pair, &request, &refused));
}

static int verbs_read(struct connection *connection, struct work *work, struct sge to,
                      uint64_t from, uint64_t remote_key, bool fenced)
{
    struct ibv_sge element = element_of(to);
    struct ibv_send_wr *refused, request = {
        .wr_id = (uintptr_t)work,
        .sg_list = &element,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_READ,
        .send_flags = fenced ? IBV_SEND_FENCE : 0,
        .wr.rdma = { from, (uint32_t)remote_key },
    };

    return result_of(ibv_post_send(queue_pair_of(connection), &request, &refused));
}

static int verbs_poll(struct nic *base, struct work **finished, int room)
{
    struct ibv_wc entries[POLL_BATCH];
    int count =
        ibv_poll_cq(((struct verbs_nic *)base)->completions, least(room, POLL_BATCH), entries);

    for (int i = 0; i < count; i++) {
        finished[i] = (struct work *)(uintptr_t)entries[i].wr_id;
        finished[i]->bytes = entries[i].byte_len;
        finished[i]->error = entries[i].status ? ibv_wc_status_str(entries[i].status) : NULL;
    }
    return count;
}

static void verbs_arm(struct nic *base)
{
    ibv_req_notify_cq(((struct verbs_nic *)base)->completions, 0);
}

static void verbs_disarm(struct nic *base)
{
    struct ibv_cq *queue;
    void *unused;

    while (ibv_get_cq_event(((struct verbs_nic *)base)->events, &queue, &unused) == 0)
        ibv_ack_cq_events(queue, 1);
}

const struct fabric_driver gcoll_fabric_driver = {
    .release = PACKAGE_VERSION,
    .inject_bytes = SIZE_MAX,
    .max_connections = MAX_CONNECTIONS,
    .open = verbs_open,
    .refresh = verbs_refresh,
    .prepare = verbs_prepare,
    .connect = verbs_connect,
    .disconnect = verbs_disconnect,
    .release_connection = verbs_release,
    .pin = verbs_pin,
    .unpin = verbs_unpin,
    .receive = verbs_receive,
    .receive_on = verbs_receive_on,
    .send = verbs_send,
    .read = verbs_read,
    .poll = verbs_poll,
    .arm = verbs_arm,
    .disarm = verbs_disarm,
};
