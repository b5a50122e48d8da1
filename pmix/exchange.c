/* gcoll-pmix: one task's part in the exchange of node infos over Slurm's PMIx server.
 *
 * Every rank joins one fence over the whole step, and each node's lowest rank puts that node's node
 * info and gets all the others. A fence over one rank per node would be cheaper, but hangs Slurm's
 * ring or breaks a later MPI_Init. Leaving without PMIx_Finalize kills the step, so every path ends
 * there. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <pmix.h>

#include "launch/task/task_start.h"
#include "util/sealed.h"

#define NODEINFO_KEY "gcoll.nodeinfo"

/* An error with no text means that the agent has ended the launch, and the task will hear why. */
static int agent_has_ended(struct error *error)
{
    return error_set(error, "%s", "");
}

static int pmix_failed(struct error *error, const char *call, pmix_status_t status)
{
    return error_set(error, "%s failed (%s); see slurmd's log, and check Slurm's PMIx plugin", call,
                     PMIx_Error_string(status));
}

/* The agent sends every task a message. Only the node's lowest rank gets the node info with it. */
static int nodeinfo_await(struct bytes *nodeinfo, struct error *error)
{
    struct pollfd agent = { .fd = PMIX_AGENT_FD, .events = POLLIN };
    struct descriptors descriptors;
    struct message message;

    if (poll(&agent, 1, -1) < 0 || recv(agent.fd, &message, sizeof(message), MSG_PEEK) <= 0 ||
        message.kind != MESSAGE_NODEINFO ||
        message_receive(agent.fd, &message, &descriptors, 0) <= 0)
        return agent_has_ended(error);
    if (descriptors.count > 0 &&
        sealed_map(descriptors.fds[0], sizeof(struct nodeinfo), nodeinfo) < 0)
        return error_set(error, "the node info cannot be read");
    return 0;
}

static int nodeinfo_put(struct bytes nodeinfo, struct error *error)
{
    pmix_value_t value = { .type = PMIX_BYTE_OBJECT, .data.bo = { nodeinfo.data, nodeinfo.size } };
    pmix_status_t status = PMIx_Put(PMIX_GLOBAL, NODEINFO_KEY, &value);

    if (status == PMIX_SUCCESS)
        status = PMIx_Commit();
    return status == PMIX_SUCCESS ? 0 : pmix_failed(error, "PMIx_Put", status);
}

static struct {
    int done_fd;
    _Atomic pmix_status_t status;
} fence;

static void fence_done(pmix_status_t status, void *context)
{
    (void)context;
    fence.status = status;
    eventfd_write(fence.done_fd, 1);
}

/* PMIx's own deadline does not cover other nodes, so the wait also ends when the agent sends a
 * failure. */
static int fence_join(const pmix_proc_t *self, struct error *error)
{
    static pmix_info_t collect = { .key = PMIX_COLLECT_DATA,
                                   .value = { .type = PMIX_BOOL, .data.flag = true } };
    static pmix_proc_t all;

    all = *self;
    all.rank = PMIX_RANK_WILDCARD;
    fence.done_fd = eventfd(0, EFD_CLOEXEC);
    struct pollfd ends[] = { { fence.done_fd, POLLIN, 0 }, { PMIX_AGENT_FD, POLLIN, 0 } };
    pmix_status_t status = PMIx_Fence_nb(&all, 1, &collect, 1, fence_done, NULL);

    if (status == PMIX_SUCCESS) {
        if (poll(ends, 2, -1) < 0 || !ends[0].revents)
            return agent_has_ended(error);
        status = fence.status;
    }
    return status == PMIX_SUCCESS || status == PMIX_OPERATION_SUCCEEDED
               ? 0
               : pmix_failed(error, "PMIx_Fence", status);
}

/* Appends the node info that `rank` put, and marks its node's tasks, which are PMIx's ranks. */
static int nodeinfo_get(pmix_proc_t proc, bool *covered, uint32_t size, FILE *nodeinfos,
                        struct error *error)
{
    pmix_value_t *value = NULL;
    pmix_status_t status = PMIx_Get(&proc, NODEINFO_KEY, NULL, 0, &value);

    if (status != PMIX_SUCCESS || value->type != PMIX_BYTE_OBJECT)
        return pmix_failed(error, "PMIx_Get", status);
    const struct nodeinfo *nodeinfo = (const struct nodeinfo *)value->data.bo.bytes;
    int result = nodeinfo_check(nodeinfo, value->data.bo.size, error);

    for (int i = 0; result == 0 && i < nodeinfo->rank_count; i++)
        if (nodeinfo_ranks(nodeinfo)[i].rank / nodeinfo->ranks_per_task < size)
            covered[nodeinfo_ranks(nodeinfo)[i].rank / nodeinfo->ranks_per_task] = true;
    if (result == 0)
        fwrite(nodeinfo, nodeinfo->bytes, 1, nodeinfos);
    PMIX_VALUE_RELEASE(value);
    return result;
}

static int size_get(pmix_proc_t proc, uint32_t *size, struct error *error)
{
    pmix_value_t *value = NULL;

    proc.rank = PMIX_RANK_WILDCARD;
    pmix_status_t status = PMIx_Get(&proc, PMIX_JOB_SIZE, NULL, 0, &value);

    if (status != PMIX_SUCCESS)
        return pmix_failed(error, "PMIx_Get", status);
    *size = value->data.uint32;
    PMIX_VALUE_RELEASE(value);
    return 0;
}

/* The lowest rank that no node info has named so far is the lowest of its node. */
static int nodeinfos_deliver(pmix_proc_t proc, struct error *error)
{
    struct bytes all = { 0 };
    uint32_t size = 0;

    if (size_get(proc, &size, error) < 0)
        return -1;
    bool *covered = calloc(size, sizeof(bool));
    FILE *nodeinfos = covered ? bytes_open(&all) : NULL;
    int result = nodeinfos ? 0 : error_set(error, "out of memory");

    for (proc.rank = 0; proc.rank < size && result == 0; proc.rank++)
        if (!covered[proc.rank])
            result = nodeinfo_get(proc, covered, size, nodeinfos, error);
    free(covered);
    int fd = nodeinfos ? bytes_seal("gcoll-nodeinfos", nodeinfos, &all) : -1;

    if (result == 0 &&
        (fd < 0 || message_hand_over(PMIX_AGENT_FD, &(struct message){ .kind = MESSAGE_NODEINFOS },
                                     &fd, 1) < 0))
        result = error_set(error, "the node infos cannot be handed to the agent");
    return result;
}

static int exchange(struct error *error)
{
    struct bytes nodeinfo = { 0 };
    pmix_proc_t self;
    pmix_status_t status = PMIx_Init(&self, NULL, 0);

    if (status != PMIX_SUCCESS)
        return pmix_failed(error, "PMIx_Init", status);
    bool failed = nodeinfo_await(&nodeinfo, error) < 0 ||
                  (nodeinfo.data && nodeinfo_put(nodeinfo, error) < 0) ||
                  fence_join(&self, error) < 0 ||
                  (nodeinfo.data && nodeinfos_deliver(self, error) < 0);

    PMIx_Finalize(NULL, 0);
    return failed ? -1 : 0;
}

int main(void)
{
    struct message failure = { .kind = MESSAGE_LAUNCH_FAILED };
    struct error error;

    if (exchange(&error) < 0 && error.text[0]) {
        memcpy(failure.text, error.text, sizeof(failure.text));
        message_send(PMIX_AGENT_FD, &failure, NULL, 0);
    }
    return EXIT_SUCCESS;
}
