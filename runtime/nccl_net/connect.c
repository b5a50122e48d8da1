/* Reads a peer's handle, and passes NCCL's calls on to the flow's sender. */
#include "nccl_net/connect.h"

#include "nccl_net/sender.h"
#include "util/bits.h"

/* The connects in progress. A handle comes from a peer, so their state is not kept in it. */
static LIST_HEAD(, net_sender) connecting;

/* Returns the rails that both nodes have, and sets the peer's address on each. */
static uint64_t entries_read(const struct net_handle *handle, union socket_address *addresses)
{
    const uint8_t *entry = handle->entries, *end = entry + sizeof(handle->entries);
    uint64_t rails = 0;

    for (; end - entry > NET_ENTRY_HEAD_BYTES && entry[1] &&
           entry[1] <= end - entry - NET_ENTRY_HEAD_BYTES;
         entry += NET_ENTRY_HEAD_BYTES + entry[1]) {
        const struct net_rail *rail = net_rail_find(entry[0]);
        int index = rail ? (int)(rail - net_rails.each) : 0;
        size_t bytes;

        if (!rail || bits_have(rails, index))
            continue;
        addresses[index] = rail->own;
        uint8_t *suffix = net_rail_suffix(&addresses[index], &bytes);

        if (bytes == entry[1]) {
            memcpy(suffix, entry + NET_ENTRY_HEAD_BYTES, bytes);
            rails |= bit(index);
        }
    }
    return rails;
}

static enum nccl_result connect_begin(int device, const struct net_handle *handle)
{
    union socket_address addresses[MAX_RAILS];
    uint64_t rails = entries_read(handle, addresses);

    if (!rails)
        return net_fail(NCCL_INVALID_USAGE, "a peer has none of this node's rails; start all ranks "
                                            "in one step, with --gcoll-nccl-net");
    struct net_node *node = net_monitor_start() ? net_node_get(rails, addresses) : NULL;
    struct net_sender *sender = node ? net_sender_create(handle, node, rails, device) : NULL;

    if (!sender)
        return net_fail_in_system("connect", "the rails");
    LIST_INSERT_HEAD(&connecting, sender, connecting);
    return NCCL_SUCCESS;
}

static enum nccl_result connect_advance(int device, const struct net_handle *handle, void **flow)
{
    struct net_sender *sender;

    LIST_FOREACH (sender, &connecting, connecting)
        if (memcmp(sender->links[0].dial.hello.key, handle->key, NET_KEY_BYTES) == 0)
            break;
    if (!sender)
        return connect_begin(device, handle);
    if (!sender->connected && !sender->flow->loss)
        return NCCL_SUCCESS;
    LIST_REMOVE(sender, connecting);
    if (sender->connected) {
        *flow = sender->flow;
        return NCCL_SUCCESS;
    }
    enum nccl_result result = net_flow_report_loss(sender->flow);

    net_sender_close(sender);
    return result;
}

enum nccl_result net_connect(int device, void *handle, void **flow)
{
    struct net_handle theirs;

    *flow = NULL;
    memcpy(&theirs, handle, sizeof(theirs));
    pthread_mutex_lock(&net_lock);
    /* NCCL spins on this call, which could keep the monitor from the lock. */
    net_monitor_dispatch();
    enum nccl_result result = connect_advance(device, &theirs, flow);

    pthread_mutex_unlock(&net_lock);
    return result;
}

enum nccl_result net_send(void *flow, void *data, int size, void **request)
{
    struct net_sender *sender = ((struct net_flow *)flow)->owner;
    enum nccl_result result = net_flow_post(flow, data, size, request);

    if (!sender->user.ticker.running) {
        pthread_mutex_lock(&net_lock);
        net_ticker_start(&sender->user.ticker);
        pthread_mutex_unlock(&net_lock);
    }
    return result;
}

enum nccl_result net_close_send(void *flow)
{
    pthread_mutex_lock(&net_lock);
    if (flow)
        net_sender_close(((struct net_flow *)flow)->owner);
    pthread_mutex_unlock(&net_lock);
    return NCCL_SUCCESS;
}
