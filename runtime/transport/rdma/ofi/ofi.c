/* The RDMA transport's module for libfabric: one reliable unconnected endpoint (FI_EP_RDM) for each
 * NIC, with untagged messages, which every provider has. Endpoints last as long as the process. */
#include <errno.h>
#include <netinet/in.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_eq.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proto/provider.h"
#include "transport/rdma/fabric_driver.h"

enum {
    FRAGMENT_BYTES = 128 << 10,
    MAX_PACKET_BYTES = FRAGMENT_BYTES + 256,
    /* Beyond 64 KiB, EFA's provider holds a receive until the sender's next poll. A few senders
     * that compute or have died would then take all receives from the other peers. */
    EFA_FRAGMENT_BYTES = 32 << 10,
    /* Beyond a packet of 16 KiB, ofi_rxm does not survive the end of a connection: it may crash in
     * a rendezvous, and it never ends some sends and receives. */
    RXM_FRAGMENT_BYTES = (16 << 10) - 128,
    /* EFA's provider locks a packet of 9 KiB for each entry of its two queues. */
    EFA_QUEUE_ENTRIES = 1024,
    RECEIVE_BYTES = 2 << 20,
    /* Below every provider's threshold for a rendezvous of its own. */
    INJECT_BYTES = 2048,
    POLL_BATCH = 16,
    POLLS_PER_EVENT_POLL = 64,
};

struct ofi_nic {
    struct nic nic;
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *addresses;
    struct fid_cq *completions;
    struct fid_eq *events; /* or NULL */
    struct fid_ep *endpoint;
    uint64_t last_key;
    unsigned polls;
};

struct ofi_connection {
    struct connection connection;
    struct ofi_nic *nic;
    fi_addr_t peer;
};

struct ofi_region {
    struct region region;
    struct fid_mr *memory; /* NULL where the provider needs none */
    void *descriptor;
};

_Static_assert(sizeof(struct fi_context2) <= sizeof(((struct work *)0)->context) &&
                   offsetof(struct work, context) == 0,
               "a work must begin with the provider's context");

static int call_check(int result, const char *call, struct error *error)
{
    if (result >= 0)
        return 0;
    error_format(error, "%s failed (%s)", call, fi_strerror(-result));
    errno = -result;
    return -1;
}

#define CHECKED(function, ...) call_check(function(__VA_ARGS__), #function, error)

static const struct sockaddr *socket_address_of(const struct fi_info *info)
{
    return info->addr_format == FI_SOCKADDR || info->addr_format == FI_SOCKADDR_IN ||
                   info->addr_format == FI_SOCKADDR_IN6
               ? info->src_addr
               : NULL;
}

static bool bus_address_is(const struct fid_nic *nic, const char *pci)
{
    char own[sizeof("ffff:ff:ff.ff")];

    if (!nic || !nic->bus_attr || nic->bus_attr->bus_type != FI_BUS_PCI)
        return false;
    const struct fi_pci_attr *at = &nic->bus_attr->attr.pci;

    snprintf(own, sizeof(own), "%04x:%02x:%02x.%x", at->domain_id, at->bus_id, at->device_id,
             at->function_id);
    return strcmp(own, pci) == 0;
}

/* Providers name a NIC by its IP address, by its RDMA device ("rdmap0s6-rdm") or on the bus. */
static bool info_is_for(const struct fi_info *info, const struct table_port *port)
{
    const struct sockaddr *address = socket_address_of(info);
    const char *domain = info->domain_attr->name;
    size_t length = strlen(port->device);

    if (info->ep_attr->max_msg_size < MAX_PACKET_BYTES)
        return false;
    if (address && port->family == AF_INET)
        return address->sa_family == AF_INET &&
               !memcmp(&((const struct sockaddr_in *)address)->sin_addr, port->address, 4);
    if (address && port->family == AF_INET6)
        return address->sa_family == AF_INET6 &&
               !memcmp(&((const struct sockaddr_in6 *)address)->sin6_addr, port->address, 16);
    if (length > 0 && domain && !strncmp(domain, port->device, length) &&
        strchr("-", domain[length]))
        return true;
    /* opx calls hfi1_0 "ib0", and gives no bus address. */
    if (domain && !strcmp(info->fabric_attr->prov_name, "opx") && !strncmp(domain, "ib", 2))
        return strchr(port->device, '_') && !strcmp(strrchr(port->device, '_') + 1, domain + 2);
    return bus_address_is(info->nic, port->pci);
}

/* The launch has set the provider's variable, except in a step that has gcoll by the site's
 * default, or in a container that was given few variables. */
static int environment_prepare(const char *name, struct error *error)
{
    static const char *const retired[] = { "FI_EFA_MTU_SIZE", "FI_EFA_TX_IOV_LIMIT",
                                           "FI_EFA_RX_IOV_LIMIT" };
    struct provider provider = provider_find(name);

    errno = EINVAL;
    for (size_t i = 0; !strcmp(name, "efa") && i < sizeof(retired) / sizeof(retired[0]); i++)
        if (getenv(retired[i]))
            return error_set(error, "libfabric would abort, because %s is set; unset it",
                             retired[i]);
    for (int i = 0; i < PROVIDER_CONFLICTS; i++)
        if (provider.conflicts[i] &&
            provider_conflict_holds(provider.conflicts[i], getenv(provider.conflicts[i])))
            return 0;
    if (provider.variable)
        setenv(provider.variable, provider.value, 0);
    return 0;
}

/* Without an IP address, libfabric offers verbs only under ofi_rxd, which it calls unfinished. */
static bool info_is_makeshift(const struct fi_info *info, const char *wanted)
{
    return !strcasecmp(info->fabric_attr->prov_name, "verbs;ofi_rxd") && !strstr(wanted, "rxd");
}

static int info_find(struct ofi_nic *nic, const struct table_port *port, const char *provider,
                     struct error *error)
{
    /* Asked for an interface before 1.18, EFA's provider aborts on a device that has no RDMA. The
     * structures that this file uses are the same up to there. */
    uint32_t known = MAX(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), FI_VERSION(1, 18));
    uint32_t running = fi_version();
    struct fi_info *hints = fi_allocinfo(), *all = NULL;
    bool has_makeshift = false;

    if (!hints || !(hints->fabric_attr->prov_name = strdup(provider))) {
        fi_freeinfo(hints);
        return call_check(-FI_ENOMEM, "fi_allocinfo", error);
    }
    hints->caps = FI_MSG | FI_REMOTE_COMM;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
    fi_getinfo(MIN(running, known), NULL, NULL, 0, hints, &all);
    for (const struct fi_info *each = all; each && !nic->info; each = each->next) {
        if (info_is_for(each, port) && info_is_makeshift(each, provider))
            has_makeshift = true;
        else if (info_is_for(each, port))
            nic->info = fi_dupinfo(each);
    }
    if (!nic->info && has_makeshift)
        error_format(error, "libfabric's verbs needs an IP address on it; set up IPoIB, or use "
                            "--gcoll-transport=verbs");
    else if (!nic->info)
        error_format(error, "libfabric %u.%u has no provider '%s' for it; see `fi_info -p %s`",
                     FI_MAJOR(running), FI_MINOR(running), provider, provider);
    fi_freeinfo(hints);
    fi_freeinfo(all);
    /* A provider that cannot lock memory for its trial of a device leaves the device out. */
    errno = port->device[0] && !has_makeshift ? ENOMEM : ENODEV;
    return nic->info ? 0 : -1;
}

/* The errno of the last event that has come, or 0. */
static int events_take(struct ofi_nic *nic)
{
    int cause = 0;

    for (struct fi_eq_err_entry entry = { 0 };
         nic->events && fi_eq_readerr(nic->events, &entry, 0) > 0;
         entry = (struct fi_eq_err_entry){ 0 })
        cause = entry.err ? abs(entry.err) : FI_EOTHER;
    return cause;
}

/* EFA's provider aborts at an error that belongs to no operation, unless it has an event queue. */
static int events_bind(struct ofi_nic *nic, struct error *error)
{
    struct fi_eq_attr attributes = { .wait_obj = FI_WAIT_NONE };

    return CHECKED(fi_eq_open, nic->fabric, &attributes, &nic->events, NULL) ||
           CHECKED(fi_ep_bind, nic->endpoint, &nic->events->fid, 0);
}

/* That provider registers its receive buffers only at the first poll. */
static int first_poll_check(struct ofi_nic *nic, struct error *error)
{
    struct fi_cq_msg_entry none;

    fi_cq_read(nic->completions, &none, 1);
    return call_check(-events_take(nic), "its first poll", error);
}

static void queue_shorten(size_t *entries, const char *variable)
{
    if (!getenv(variable))
        *entries = MIN(*entries, EFA_QUEUE_ENTRIES);
}

static int endpoint_open(struct ofi_nic *nic, struct error *error)
{
    const char *provider = nic->info->fabric_attr->prov_name;
    bool is_efa = strcasecmp(provider, "efa") == 0;

    if (is_efa) {
        queue_shorten(&nic->info->tx_attr->size, "FI_EFA_TX_SIZE");
        queue_shorten(&nic->info->rx_attr->size, "FI_EFA_RX_SIZE");
    }
    nic->nic.fragment_bytes = is_efa                            ? EFA_FRAGMENT_BYTES
                              : strcasestr(provider, "ofi_rxm") ? RXM_FRAGMENT_BYTES
                                                                : FRAGMENT_BYTES;
    nic->nic.receive_count = (int)(RECEIVE_BYTES / nic->nic.fragment_bytes);
    struct fi_av_attr addresses = { .type = nic->info->domain_attr->av_type };
    /* A wait object would cost every message a system call, and not every provider has one. */
    struct fi_cq_attr completions = { .size = FABRIC_NIC_DEPTH + nic->nic.receive_count,
                                      .format = FI_CQ_FORMAT_MSG,
                                      .wait_obj = FI_WAIT_NONE };

    return CHECKED(fi_fabric, nic->info->fabric_attr, &nic->fabric, NULL) ||
                   CHECKED(fi_domain, nic->fabric, nic->info, &nic->domain, NULL) ||
                   CHECKED(fi_av_open, nic->domain, &addresses, &nic->addresses, NULL) ||
                   CHECKED(fi_cq_open, nic->domain, &completions, &nic->completions, NULL) ||
                   CHECKED(fi_endpoint, nic->domain, nic->info, &nic->endpoint, NULL) ||
                   CHECKED(fi_ep_bind, nic->endpoint, &nic->addresses->fid, 0) ||
                   CHECKED(fi_ep_bind, nic->endpoint, &nic->completions->fid,
                           FI_TRANSMIT | FI_RECV) ||
                   (is_efa && events_bind(nic, error)) || CHECKED(fi_enable, nic->endpoint) ||
                   (is_efa && first_poll_check(nic, error))
               ? -1
               : 0;
}

static void nic_destroy(struct ofi_nic *nic)
{
    void *parts[] = { nic->endpoint,  nic->events, nic->completions,
                      nic->addresses, nic->domain, nic->fabric };
    int cause = errno;

    for (size_t i = 0; i < sizeof(parts) / sizeof(parts[0]); i++)
        if (parts[i])
            fi_close(parts[i]);
    fi_freeinfo(nic->info);
    free(nic);
    errno = cause;
}

static struct nic *ofi_open(const struct table_port *port, const struct table_fabric *plan,
                            struct error *error)
{
    struct ofi_nic *nic = calloc(1, sizeof(*nic));

    if (!nic) {
        call_check(-FI_ENOMEM, "calloc", error);
        return NULL;
    }
    if (environment_prepare(plan->provider, error) < 0 ||
        info_find(nic, port, plan->provider, error) < 0 || endpoint_open(nic, error) < 0) {
        nic_destroy(nic);
        return NULL;
    }
    nic->nic.wake_fd = -1;
    nic->nic.locks = nic->info->domain_attr->mr_mode & FI_MR_LOCAL;
    return &nic->nic;
}

static struct connection *ofi_prepare(struct nic *base, struct fabric_address *own,
                                      struct error *error)
{
    struct ofi_nic *nic = (struct ofi_nic *)base;
    struct ofi_connection *connection = malloc(sizeof(*connection));
    size_t length = sizeof(own->bytes);

    if (call_check(connection ? fi_getname(&nic->endpoint->fid, own->bytes, &length) : -FI_ENOMEM,
                   "fi_getname", error) < 0 ||
        !connection) {
        free(connection);
        return NULL;
    }
    *connection = (struct ofi_connection){ .nic = nic, .peer = FI_ADDR_NOTAVAIL };
    own->length = length;
    return &connection->connection;
}

static int ofi_connect(struct connection *base, const struct fabric_address *theirs,
                       struct error *error)
{
    struct ofi_connection *connection = (struct ofi_connection *)base;
    /* An address may be a string, which must end. */
    _Alignas(8) char address[FABRIC_ADDRESS_BYTES + 1] = "";

    memcpy(address, theirs->bytes, theirs->length);
    if (fi_av_insert(connection->nic->addresses, address, 1, &connection->peer, 0, NULL) == 1)
        return 0;
    error_format(error, "libfabric refuses the peer's address; give all nodes the same "
                        "libfabric and the same FI_ variables");
    errno = EINVAL;
    return -1;
}

/* Nothing is ever read, and an address must outlive the sends that are posted to it. */
static void ofi_disconnect(struct connection *connection)
{
    (void)connection;
}

/* The address stays: a provider may have given the same entry to the peer's next connection. */
static void ofi_release(struct connection *connection)
{
    free(connection);
}

static void ofi_unpin(struct region *base)
{
    struct ofi_region *region = (struct ofi_region *)base;

    if (region->memory)
        fi_close(&region->memory->fid);
    free(region);
}

static struct region *ofi_pin(struct nic *base, void *start, size_t bytes, enum region_use use)
{
    struct ofi_nic *nic = (struct ofi_nic *)base;
    struct ofi_region *region = calloc(1, sizeof(*region));
    int mode = nic->info->domain_attr->mr_mode;

    if (!region || !(mode & FI_MR_LOCAL))
        return (struct region *)region;
    int result = fi_mr_reg(nic->domain, start, bytes, use == REGION_SENT ? FI_SEND : FI_RECV, 0,
                           ++nic->last_key, 0, &region->memory, NULL);

    if (result == 0 && mode & FI_MR_ENDPOINT &&
        (result = fi_mr_bind(region->memory, &nic->endpoint->fid, 0)) == 0)
        result = fi_mr_enable(region->memory);
    if (result < 0) {
        ofi_unpin(&region->region);
        errno = -result;
        return NULL;
    }
    region->descriptor = fi_mr_desc(region->memory);
    return &region->region;
}

static int ofi_receive(struct nic *base, struct work *work, struct sge to)
{
    return (int)fi_recv(((struct ofi_nic *)base)->endpoint, to.start, to.bytes,
                        ((struct ofi_region *)to.region)->descriptor, FI_ADDR_UNSPEC, work);
}

static int ofi_send(struct connection *base, struct work *work, struct sge from)
{
    const struct ofi_connection *connection = (struct ofi_connection *)base;

    return (int)fi_send(connection->nic->endpoint, from.start, from.bytes,
                        ((struct ofi_region *)from.region)->descriptor, connection->peer, work);
}

static int failure_read(struct ofi_nic *nic, struct work **finished)
{
    struct fi_cq_err_entry entry = { 0 };

    if (fi_cq_readerr(nic->completions, &entry, 0) != 1 || !entry.op_context)
        return 0;
    *finished = entry.op_context;
    (*finished)->error = fi_strerror(entry.err);
    return 1;
}

static int ofi_poll(struct nic *base, struct work **finished, int room)
{
    struct ofi_nic *nic = (struct ofi_nic *)base;
    struct fi_cq_msg_entry entries[POLL_BATCH];
    ssize_t count = fi_cq_read(nic->completions, entries, room < POLL_BATCH ? room : POLL_BATCH);
    int cause = ++nic->polls % POLLS_PER_EVENT_POLL == 0 ? events_take(nic) : 0;

    /* If a packet was lost by it, its lane stands still and is replaced. */
    if (cause)
        nic->nic.fault = fi_strerror(cause);
    for (ssize_t i = 0; i < count; i++) {
        finished[i] = entries[i].op_context;
        finished[i]->bytes = entries[i].len;
        finished[i]->error = NULL;
    }
    return count == -FI_EAVAIL ? failure_read(nic, finished) : count < 0 ? 0 : (int)count;
}

const struct fabric_driver gcoll_fabric_driver = {
    .release = PACKAGE_VERSION,
    .inject_bytes = INJECT_BYTES,
    .descriptors = 2,
    .open = ofi_open,
    .prepare = ofi_prepare,
    .connect = ofi_connect,
    .disconnect = ofi_disconnect,
    .release_connection = ofi_release,
    .pin = ofi_pin,
    .unpin = ofi_unpin,
    .receive = ofi_receive,
    .send = ofi_send,
    .poll = ofi_poll,
};
