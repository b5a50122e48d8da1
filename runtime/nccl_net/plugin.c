/* The entry points of libnccl-net-gcoll.so, a network plugin that carries NCCL's traffic over TCP
 * on all rails. Each rail is a device at its NIC's place in the PCI tree, so NCCL spreads its
 * channels over the ranks, and with them the threads that move the data. NCCL stages GPU data in
 * host memory itself. */
#include "nccl_net/connect.h"
#include "nccl_net/flow.h"
#include "nccl_net/listen.h"
#include "proto/message.h"
#include "proto/nccl_net_env.h"

enum {
    MAX_FLOWS = 65536
};

static enum nccl_result plugin_init(net_logger *logger)
{
    net_log = logger;
    enum nccl_result result = net_rails_read();

    for (int i = 0; i < net_rails.count; i++)
        net_log(NET_LOG_INFO, NET_LOG_INIT_AND_NET, __func__, __LINE__,
                "NET/gcoll: using %s at %u Mbit/s", net_rails.each[i].interface,
                net_rails.each[i].mbps);
    /* Each connection takes a descriptor on every rail, and one more. */
    if (result == NCCL_SUCCESS)
        descriptor_limit_raise();
    return result;
}

static enum nccl_result devices_count(int *count)
{
    *count = net_rails.count;
    return NCCL_SUCCESS;
}

#define PROPERTIES(rail)                                                                           \
    .name = (rail).interface, .pci_path = (rail).pci_path, .mbps = (int)(rail).mbps,               \
    .pointer_kinds = NET_HOST_POINTERS, .max_comms = MAX_FLOWS, .max_receives = 1

static enum nccl_result properties_v6(int device, struct net_properties_v6 *properties)
{
    if (device < 0 || device >= net_rails.count)
        return net_fail(NCCL_INTERNAL_ERROR, "it has no device %d", device);
    *properties = (struct net_properties_v6){ PROPERTIES(net_rails.each[device]), .guid = device };
    return NCCL_SUCCESS;
}

static enum nccl_result properties_v8(int device, struct net_properties_v8 *properties)
{
    if (device < 0 || device >= net_rails.count)
        return net_fail(NCCL_INTERNAL_ERROR, "it has no device %d", device);
    *properties = (struct net_properties_v8){ PROPERTIES(net_rails.each[device]), .guid = device };
    return NCCL_SUCCESS;
}

static enum nccl_result connect_v8(int device, void *handle, void **flow, void **offload)
{
    (void)offload;
    return net_connect(device, handle, flow);
}

static enum nccl_result accept_v8(void *listener, void **flow, void **offload)
{
    (void)offload;
    return net_accept(listener, flow);
}

static enum nccl_result register_v8(void *flow, void *data, size_t size, int kind, void **memory)
{
    (void)flow, (void)data, (void)size;
    *memory = NULL;
    return kind == NET_HOST_POINTERS ? NCCL_SUCCESS
                                     : net_fail(NCCL_INTERNAL_ERROR, "it takes host memory only");
}

static enum nccl_result register_v6(void *flow, void *data, int size, int kind, void **memory)
{
    return register_v8(flow, data, size, kind, memory);
}

static enum nccl_result deregister(void *flow, void *memory)
{
    (void)flow, (void)memory;
    return NCCL_SUCCESS;
}

static enum nccl_result send_post(void *flow, void *data, int size, int tag, void *memory,
                                  void **request)
{
    (void)tag, (void)memory;
    return net_send(flow, data, size, request);
}

static enum nccl_result receive_post(void *flow, int count, void **data, int *sizes, int *tags,
                                     void **memories, void **request)
{
    (void)tags, (void)memories;
    if (count != 1)
        return net_fail(NCCL_INTERNAL_ERROR, "it takes one receive at a time, not %d", count);
    return net_flow_post(flow, data[0], sizes[0], request);
}

/* Host memory needs no flush. */
static enum nccl_result flush(void *flow, int count, void **data, int *sizes, void **memories,
                              void **request)
{
    (void)flow, (void)count, (void)data, (void)sizes, (void)memories;
    *request = NULL;
    return NCCL_SUCCESS;
}

#define COMMON_ENTRIES                                                                             \
    .name = NET_NAME, .init = plugin_init, .devices = devices_count, .listen = net_listen,         \
    .transfers = {                                                                                 \
        .deregister = deregister,                                                                  \
        .send = send_post,                                                                         \
        .receive = receive_post,                                                                   \
        .flush = flush,                                                                            \
        .test = net_flow_test,                                                                     \
        .close_send = net_close_send,                                                              \
        .close_receive = net_close_receive,                                                        \
        .close_listen = net_close_listen,                                                          \
    }

__attribute__((visibility("default"))) const struct net_table_v6 ncclNetPlugin_v6 = {
    COMMON_ENTRIES,       .properties = properties_v6,    .connect = net_connect,
    .accept = net_accept, .register_memory = register_v6,
};

__attribute__((visibility("default"))) const struct net_table_v8 ncclNetPlugin_v8 = {
    COMMON_ENTRIES,      .properties = properties_v8,    .connect = connect_v8,
    .accept = accept_v8, .register_memory = register_v8,
};
