/* Opens TCP and the fabric, and connects their callbacks to message matching and fault handling. */
#include "core/network.h"

#include <stdio.h>

#include "core/agent_client.h"
#include "core/fault/failure.h"
#include "core/p2p/transfer.h"
#include "core/progress.h"
#include "transport/rdma/fabric.h"
#include "transport/tcp/tcp.h"

const struct transport_host engine_host = {
    .deliver = transfer_deliver,
    .landing = transfer_landing,
    .sent = transfer_sent,
    .broken = failure_note_unreachable,
    .link_wanted = agent_client_want_link,
    .ring = progress_ring,
};

static void link_deliver(int rank, const struct frame *frame, const char *payload)
{
    if (!fabric_link_deliver(runtime.peers[rank]->endpoint, frame, payload))
        transfer_deliver(rank, frame, payload);
}

static void link_sent(struct outgoing *outgoing)
{
    if (!fabric_link_sent(outgoing))
        transfer_sent(outgoing);
}

/* TCP's callbacks in a step with a fabric, which sends some frames of its own over the links. */
static const struct transport_host link_host = {
    .deliver = link_deliver,
    .landing = transfer_landing,
    .sent = link_sent,
    .broken = failure_note_unreachable,
    .link_wanted = agent_client_want_link,
};

/* Warns, once per node, that TCP replaces the fabric. The launch could not know that, so the
 * library has to say it. */
static void fallback_tell(const char *cause)
{
    if (!atomic_exchange(&shared_state(runtime.memory, 0)->fallback_told, 1))
        fprintf(stderr, "gcoll: warning: rank %d on %s uses TCP in place of %s, because %s\n",
                runtime.rank, node_name_of(runtime.rank), table_fabric(runtime.table)->name, cause);
}

static const struct fabric_host fabric_host = {
    .engine = &engine_host,
    .target = transfer_target,
    .journal_made = agent_client_entrust,
    .fell_back = fallback_tell,
};

int network_open(void)
{
    const struct table_fabric *plan = table_fabric(runtime.table);
    struct error error;

    runtime.tcp =
        tcp_create(plan ? &link_host : &engine_host, runtime.table, runtime.rank, runtime.epoll_fd);
    if (plan)
        runtime.fabric = fabric_create(&fabric_host, runtime.table, runtime.rank, runtime.epoll_fd);
    if (!runtime.tcp || (plan && !runtime.fabric))
        return fail_for_memory();
    if (!plan || fabric_open(runtime.fabric, &error) == 0)
        return GCOLL_OK;
    if (plan->required)
        return fail(GCOLL_ERR_SYSTEM, "--gcoll-transport=%s cannot be met, because %s", plan->name,
                    error.text);
    fallback_tell(error.text);
    return GCOLL_OK;
}

struct endpoint *network_endpoint_create(int rank, struct endpoint **link)
{
    *link = tcp_endpoint_create(runtime.tcp, rank);
    return *link && runtime.fabric ? fabric_endpoint_create(runtime.fabric, *link) : *link;
}
