/* The communicators of gcoll_nccl.h, used as a program would. */
#include <dlfcn.h>
#include <gcoll_nccl.h>

#include "tests/gpu/device.h"

enum {
    NCCL_INT32 = 2,
    NCCL_SUM = 0
};

typedef int query_function(struct ncclComm *comm, int *answer);

static void *library;

static void *function_named(const char *name)
{
    void *function = dlsym(library, name);

    CHECK(function);
    return function;
}

static int ask(const char *name, struct ncclComm *comm)
{
    int answer = -1;

    CHECK(((query_function *)function_named(name))(comm, &answer) == 0);
    return answer;
}

static void comm_check(gcoll_comm *comm, struct ncclComm *nccl, struct mirror buffer, size_t count)
{
    int (*allreduce)(const void *, void *, size_t, int, int, struct ncclComm *, void *) =
        function_named("ncclAllReduce");
    int32_t *values = (int32_t *)buffer.host, sum = 0;
    size_t wrong = 0;

    CHECK(ask("ncclCommCount", nccl) == gcoll_size(comm));
    CHECK(ask("ncclCommUserRank", nccl) == gcoll_rank(comm));
    CHECK(ask("ncclCommCuDevice", nccl) == device->ordinal);
    for (int rank = 0; rank < gcoll_size(comm); rank++)
        sum += gcoll_world_rank(comm, rank) + 1;
    for (size_t i = 0; i < count; i++)
        values[i] = (gcoll_world_rank(comm, gcoll_rank(comm)) + 1) * (int32_t)(i % 1009);
    mirror_upload(buffer, count * sizeof(sum));
    CHECK(allreduce(buffer.device, buffer.device, count, NCCL_INT32, NCCL_SUM, nccl, stream) == 0);
    mirror_download(buffer, count * sizeof(sum));
    GPU(driver->stream_finish(stream));
    for (size_t i = 0; i < count; i++)
        wrong += values[i] != sum * (int32_t)(i % 1009);
    CHECK(wrong == 0);
}

void nccl_check(bool quick)
{
    static const char *const names[] = { "world", "node", "cross" };
    size_t count = quick ? 300000 : 16 << 20;
    struct ncclComm *nccl[4], *again;
    gcoll_comm *reversed;

    if (!(library = nccl_load())) {
        fprintf(stderr, "%s; add the folder of NCCL or RCCL to LD_LIBRARY_PATH\n", dlerror());
        exit(EXIT_FAILURE);
    }
    device_open();
    gcoll_comm *world = comm_named("world");
    struct mirror buffer = mirror_make(count * sizeof(int32_t));

    for (int i = 0; i < 3; i++) {
        OK(gcoll_nccl_get(names[i], &nccl[i]));
        OK(gcoll_nccl_get(names[i], &again));
        CHECK(again == nccl[i]);
        comm_check(comm_named(names[i]), nccl[i], buffer, 1);
        comm_check(comm_named(names[i]), nccl[i], buffer, count);
    }
    OK(gcoll_comm_split(world, 0, -gcoll_rank(world), &reversed));
    OK(gcoll_nccl_of(reversed, &nccl[3]));
    comm_check(reversed, nccl[3], buffer, count);
    OK(gcoll_comm_free(reversed));
    if (getenv("GCOLL_TASK_NCCL_RAILS"))
        CHECK(dlopen("libnccl-net-gcoll.so", RTLD_LAZY | RTLD_NOLOAD) ||
              dlopen("librccl-net-gcoll.so", RTLD_LAZY | RTLD_NOLOAD));
    for (int i = 0; i < 4; i++)
        CHECK(((int (*)(struct ncclComm *))function_named("ncclCommDestroy"))(nccl[i]) == 0);
    if (gcoll_rank(world) == 0)
        printf("%s: 4 communicators are right\n", device->vendor->collectives);
}
