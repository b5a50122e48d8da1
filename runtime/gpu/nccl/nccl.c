/* Looks up NCCL's functions at run time, and maps gcoll's types and operations to NCCL's. */
#include "gpu/nccl/nccl.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/driver/loaded.h"
#include "reduce/reduce.h"

struct nccl nccl;

static const struct function {
    void *field;
    const char *name;
    bool needed;
} functions[] = {
    { &nccl.version_get, "ncclGetVersion", true },
    { &nccl.id_get, "ncclGetUniqueId", true },
    { &nccl.init, "ncclCommInitRankConfig", true },
    { &nccl.destroy, "ncclCommDestroy", true },
    { &nccl.abort, "ncclCommAbort", true },
    { &nccl.late_error, "ncclCommGetAsyncError", true },
    { &nccl.error_text, "ncclGetErrorString", true },
    { &nccl.group_start, "ncclGroupStart", true },
    { &nccl.group_end, "ncclGroupEnd", true },
    { &nccl.broadcast, "ncclBroadcast", true },
    { &nccl.reduce, "ncclReduce", true },
    { &nccl.allreduce, "ncclAllReduce", true },
    { &nccl.reduce_scatter, "ncclReduceScatter", true },
    { &nccl.allgather, "ncclAllGather", true },
    { &nccl.send, "ncclSend", true },
    { &nccl.recv, "ncclRecv", true },
    { &nccl.init_scalable, "ncclCommInitRankScalable", false },
    { &nccl.split, "ncclCommSplit", false },
    { &nccl.last_error, "ncclGetLastError", false },
};

const struct gpu_vendor *nccl_vendor_loaded(void)
{
    for (const struct gpu_vendor *vendor = gpu_vendors; vendor < gpu_vendors + GPU_VENDORS;
         vendor++)
        if (loaded_find(vendor->nccl_prefix))
            return vendor;
    return NULL;
}

static int functions_find(struct error *error)
{
    void *library = loaded_find(gpu.vendor->nccl_prefix);

    if (!library && !(library = dlopen(gpu.vendor->nccl_file, RTLD_LAZY)))
        return error_set(error, "%s is missing (%s); install it", gpu.vendor->collectives,
                         dlerror());
    for (size_t i = 0; i < sizeof(functions) / sizeof(functions[0]); i++) {
        void *address = dlsym(library, functions[i].name);

        if (!address && functions[i].needed)
            return error_set(error, "%s lacks %s; use a newer one", gpu.vendor->collectives,
                             functions[i].name);
        memcpy(functions[i].field, &address, sizeof(address));
    }
    const char *blocking = getenv("NCCL_COMM_BLOCKING");
    int version = 0;

    nccl.version_get(&version);
    nccl.must_block = version < 22700 || (blocking && strcmp(blocking, "1") == 0);
    return 0;
}

int nccl_bind(struct error *error)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool bound;

    pthread_mutex_lock(&lock);
    int result = bound ? 0 : functions_find(error);

    bound = result == 0;
    pthread_mutex_unlock(&lock);
    return result;
}

void nccl_describe(struct error *error, const char *function, enum nccl_result result)
{
    const char *detail = nccl.last_error ? nccl.last_error(NULL) : "";

    error_format(error, "%s failed (%s%s%.400s); run with NCCL_DEBUG=INFO for more", function,
                 nccl.error_text(result), detail && *detail ? ": " : "", detail ? detail : "");
}

int nccl_type(gcoll_type type)
{
    static const int types[TYPE_COUNT] = { 0, 1, 2, 3, 4, 5, 6, 9, 7, 8 };

    return types[type];
}

/* NCCL's minimum and maximum pass over a NaN. */
int nccl_op(gcoll_type type, gcoll_op op)
{
    static const int ops[OP_COUNT] = { 0, 1, 3, 2, 0, -1, -1, -1 };

    return type >= GCOLL_FLOAT16 && (op == GCOLL_MIN || op == GCOLL_MAX) ? -1 : ops[op];
}

void nccl_end(struct ncclComm *comm, bool aborts)
{
    struct gpu_saved saved = gpu.driver->enter();

    (aborts ? nccl.abort : nccl.destroy)(comm);
    gpu.driver->leave(saved);
}
