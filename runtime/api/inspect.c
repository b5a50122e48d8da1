/* The private entry points that the `gcoll` command uses to inspect and override algorithm
 * choices. */
#include "api/inspect.h"

#include "core/policy.h"
#include "core/request.h"
#include "gpu/nccl/nccl_job.h"
#include "util/bits.h"

int gcoll_private_facts(gcoll_comm *comm, struct comm_facts *facts)
{
    const struct layout *layout = &comm->layout;

    runtime_lock();
    int result = comm->layout_storage ? GCOLL_OK : comm_lay_out(comm);

    *facts = (struct comm_facts){ layout_real_nodes(layout), layout_ranks_per_node(layout),
                                  comm->policy.rails, 0 };
    for (uint64_t rails = table_node_of(runtime.table, runtime.rank)->rails; rails;
         rails &= rails - 1)
        facts->mbps += runtime.table->rail_mbps[bits_first(rails)];
    runtime_unlock();
    return result;
}

int gcoll_private_force(gcoll_comm *comm, const char *forced)
{
    runtime_lock();
    int result = comm->layout_storage ? GCOLL_OK : comm_lay_out(comm);

    if (result == GCOLL_OK)
        result = policy_make(comm, forced);
    requests_forget(comm);
    runtime_unlock();
    return result;
}

int gcoll_private_gpu(const struct gpu **opened)
{
    struct error error;

    if (gpu_open(NULL, -1, runtime.local, &error) < 0 || gpu_kernels_load(&error) < 0)
        return fail(GCOLL_ERR_SYSTEM, "%s", error.text);
    *opened = &gpu;
    return GCOLL_OK;
}

const char *gcoll_private_chosen(const gcoll_request *request)
{
    if (request->call.on_device && request->comm->gpu.nccl)
        return nccl_job_algorithm(request);
    return request->choice.algorithm->name;
}
