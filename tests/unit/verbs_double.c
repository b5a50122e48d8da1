/* The functions of libibverbs that the module calls, and the operations behind its inline ones. */
#include "tests/unit/verbs_double.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "tests/unit/step_fixture.h"

#undef ibv_query_port
#undef ibv_reg_mr

struct queue_pair {
    struct ibv_qp base;
    struct ibv_qp_cap room;
    uint32_t receives;
};

struct verbs_double device;
static struct ibv_device listed = { .name = "nic0" };
/* What the completion queue must hold: the NIC's sends, and every receive that may be posted. */
static int completions_needed;

static void *object_make(size_t bytes)
{
    void *object = calloc(1, bytes);

    assert_non_null(object);
    device.objects++;
    return object;
}

static int object_destroy(void *object)
{
    device.objects--;
    free(object);
    return 0;
}

static int send_post(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
    (void)refused;
    assert_int_equal(qp->state, IBV_QPS_RTS);
    if (request->send_flags & IBV_SEND_INLINE)
        assert_in_range(request->sg_list->length, 0,
                        ((struct queue_pair *)qp)->room.max_inline_data);
    device.send_flags = request->send_flags;
    return 0;
}

static int receive_post(struct ibv_qp *qp, struct ibv_recv_wr *request,
                        struct ibv_recv_wr **refused)
{
    struct queue_pair *queue_pair = (struct queue_pair *)qp;

    *refused = request;
    if (qp->srq || qp->state == IBV_QPS_RESET ||
        (uint32_t)request->num_sge > queue_pair->room.max_recv_sge)
        return EINVAL;
    if (queue_pair->receives == queue_pair->room.max_recv_wr)
        return ENOMEM;
    queue_pair->receives++;
    return 0;
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
    static struct ibv_device *list[] = { &listed, NULL };

    assert_null(num_devices);
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    assert_ptr_equal(list[0], &listed);
}

const char *ibv_get_device_name(struct ibv_device *dev)
{
    return dev->name;
}

struct ibv_context *ibv_open_device(struct ibv_device *dev)
{
    struct ibv_context *context = object_make(sizeof(*context));

    context->device = dev;
    context->ops.post_send = send_post;
    context->ops.post_recv = receive_post;
    completions_needed = 4096;
    return context;
}

int ibv_close_device(struct ibv_context *context)
{
    return object_destroy(context);
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    (void)context;
    *device_attr = (struct ibv_device_attr){ .max_cqe = device.max_completions,
                                             .max_qp_rd_atom = 16,
                                             .max_qp_init_rd_atom = 16 };
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port_num,
                   struct _compat_ibv_port_attr *port_attr)
{
    (void)context;
    *(struct ibv_port_attr *)port_attr = (struct ibv_port_attr){
        .state = IBV_PORT_ACTIVE,
        .active_mtu = IBV_MTU_4096,
        .gid_tbl_len = 1,
        .pkey_tbl_len = device.is_roce ? 1 : 4,
        .link_layer = device.is_roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
    };
    return port_num == 1 ? 0 : EINVAL;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
    (void)context;
    *gid = (union ibv_gid){ .raw = { 0xfe, 0x80 } };
    return port_num == 1 && index == 0 ? 0 : -1;
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the library's name. */
int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
                      struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
    assert_true(context && port_num == 1 && gid_index == 0 && !flags &&
                entry_size == sizeof(*entry));
    *entry = (struct ibv_gid_entry){ .gid.raw = { [10] = 0xff, 0xff, 10, 1, 0, 1 },
                                     .gid_type = IBV_GID_TYPE_ROCE_V2 };
    return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
    assert_true(context && port_num == 1 && index < 4);
    *pkey = htobe16(device.partition_keys[index]);
    return 0;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return IBV_FORK_UNNEEDED;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct ibv_pd *domain = object_make(sizeof(*domain));

    domain->context = context;
    return domain;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    return object_destroy(pd);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    struct ibv_comp_channel *channel = object_make(sizeof(*channel));

    *channel = (struct ibv_comp_channel){ context, .fd = eventfd(0, 0) };
    return channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    close(channel->fd);
    return object_destroy(channel);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    errno = EINVAL;
    if (cqe < 1 || cqe > device.max_completions || comp_vector != 0)
        return NULL;
    struct ibv_cq *queue = object_make(sizeof(*queue));

    *queue = (struct ibv_cq){ context, channel, cq_context, .cqe = cqe };
    return queue;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    (void)pd;
    errno = EOPNOTSUPP;
    if (device.lacks_shared_queue)
        return NULL;
    completions_needed += (int)srq_init_attr->attr.max_wr;
    return object_make(sizeof(struct ibv_srq));
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
    return object_destroy(srq);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    if (qp_init_attr->cap.max_inline_data > device.max_inline)
        return NULL;
    if (device.queue_pair_errno) {
        errno = device.queue_pair_errno;
        return NULL;
    }
    struct queue_pair *made = object_make(sizeof(*made));

    made->base = (struct ibv_qp){ pd->context, .srq = qp_init_attr->srq };
    made->room = qp_init_attr->cap;
    /* A NIC would say nothing until the queue overflows, and then fail every connection. */
    completions_needed += (int)made->room.max_recv_wr;
    assert_in_range(completions_needed, 0, qp_init_attr->recv_cq->cqe);
    return &made->base;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    completions_needed -= (int)((struct queue_pair *)qp)->room.max_recv_wr;
    return object_destroy(qp);
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    static const int required[IBV_QPS_ERR + 1] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        [IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                        IBV_QP_MAX_QP_RD_ATOMIC,
    };

    if (attr_mask != (IBV_QP_STATE | required[attr->qp_state]) ||
        (attr->qp_state != IBV_QPS_ERR && attr->qp_state != qp->state + 1) ||
        (attr_mask & IBV_QP_AV && device.is_roce && !attr->ah_attr.is_global))
        return EINVAL;
    if (attr_mask & IBV_QP_AV)
        device.path = attr->ah_attr;
    if (attr_mask & IBV_QP_PKEY_INDEX)
        device.partition_index = attr->pkey_index;
    qp->state = attr->qp_state;
    return 0;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned access)
{
    assert_true(pd && length > 0 && iova == (uintptr_t)addr);
    device.access = access;
    return object_make(sizeof(struct ibv_mr));
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    return object_destroy(mr);
}
