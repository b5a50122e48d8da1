/* Preloaded over libibverbs: every device lacks shared receive queues, as ionic does, and refuses
 * more than 96 bytes inline without setting errno, as bnxt_re does. */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    (void)pd;
    (void)srq_init_attr;
    errno = EOPNOTSUPP;
    return NULL;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    __typeof__(ibv_create_qp) *real = dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_create_qp");

    return qp_init_attr->cap.max_inline_data > 96 ? NULL : real(pd, qp_init_attr);
}
