/* The private entry points that the `gcoll` command uses to inspect and override algorithm
 * choices. */
#include "api/inspect.h"

#include "core/comm_make.h"
#include "core/selection.h"
#include "core/submit.h"
#include "gpu/nccl/nccl_job.h"
#include "util/bits.h"
#include "util/text.h"

int gcoll_private_facts(gcoll_comm *comm, struct comm_facts *facts)
{
    const struct layout *layout = &comm->layout;

    context_lock(comm->context);
    int result = comm->layout_holders ? GCOLL_OK : comm_lay_out(comm);

    *facts = (struct comm_facts){ layout_real_nodes(layout), layout_ranks_per_node(layout),
                                  comm->selection.rails, 0 };
    for (uint64_t rails = table_node_of(comm->context->table, comm->context->rank)->rails; rails;
         rails &= rails - 1)
        facts->mbps += comm->context->table->rail_mbps[bits_first(rails)];
    context_unlock(comm->context);
    return result;
}

int gcoll_private_force(gcoll_comm *comm, const char *forced)
{
    context_lock(comm->context);
    int result = comm->layout_holders ? GCOLL_OK : comm_lay_out(comm);

    if (result == GCOLL_OK)
        result = selection_make(comm, forced);
    requests_forget(comm);
    context_unlock(comm->context);
    return result;
}

int gcoll_private_gpu(const gcoll_comm *comm, const struct gpu **opened)
{
    struct error error;

    if (gpu_open(NULL, -1, comm->context->local, &error) < 0 || gpu_kernels_load(&error) < 0)
        return fail(GCOLL_ERR_SYSTEM, "%s", error.text);
    *opened = &gpu;
    return GCOLL_OK;
}

const char *gcoll_private_chosen(const gcoll_request *request)
{
    if (request->call.on_device && request->comm->gpu->nccl)
        return nccl_job_algorithm(request);
    return request->choice.algorithm->name;
}

void gcoll_private_describe_call(uint32_t call, uint64_t count_word, char *text, size_t bytes)
{
    struct signature signature = { call, count_word };
    char whole[CALL_TEXT_BYTES];

    signature_describe(signature, signature, whole);
    text_copy(text, bytes, whole);
}
