/* The kernel's messages about shapers, routes and interfaces. A record is the payload of one. This
 * file stands in for libmnl's socket, so none is opened. */
#include <libmnl/libmnl.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>

#include "tests/fuzz/fuzz.h"
#include "topo/ports_netlink.h"

enum {
    QDISC,
    ROUTE,
    LINK,
    KINDS
};

static struct netlink_facts facts;
static struct record input;
static int dumped; /* the kind that was last asked for */
static mnl_cb_t taker;

static void message_seed(int kind, const struct nlmsghdr *message)
{
    /* Whole, and cut short at every byte. */
    for (size_t bytes = 0; bytes <= mnl_nlmsg_get_payload_len(message); bytes++)
        seed_append_record(kind, mnl_nlmsg_get_payload(message), bytes);
    seed_end();
}

void fuzz_seeds(void)
{
    static const struct rtnexthop hops[] = { { sizeof(hops[0]), .rtnh_ifindex = 3 },
                                             { sizeof(hops[0]), .rtnh_ifindex = 4 } };
    _Alignas(struct nlmsghdr) char buffer[256] = "";
    struct nlmsghdr *message = mnl_nlmsg_put_header(buffer);
    struct tcmsg *qdisc = mnl_nlmsg_put_extra_header(message, sizeof(*qdisc));

    *qdisc = (struct tcmsg){ .tcm_ifindex = 2, .tcm_parent = TC_H_ROOT };
    struct nlattr *options = mnl_attr_nest_start(message, TCA_OPTIONS);

    mnl_attr_put(message, TCA_TBF_PARMS, sizeof(struct tc_tbf_qopt),
                 &(struct tc_tbf_qopt){ .rate.rate = UINT32_MAX });
    mnl_attr_put_u64(message, TCA_TBF_RATE64, 12500000000);
    mnl_attr_nest_end(message, options);
    mnl_attr_put_strz(message, TCA_KIND, "tbf");
    message_seed(QDISC, message);

    message = mnl_nlmsg_put_header(buffer);
    struct rtmsg *route = mnl_nlmsg_put_extra_header(message, sizeof(*route));

    route->rtm_family = AF_INET;
    mnl_attr_put_u32(message, RTA_OIF, 2);
    mnl_attr_put_u32(message, RTA_GATEWAY, 1);
    mnl_attr_put(message, RTA_MULTIPATH, sizeof(hops), hops);
    message_seed(ROUTE, message);

    message = mnl_nlmsg_put_header(buffer);
    struct ifinfomsg *link = mnl_nlmsg_put_extra_header(message, sizeof(*link));
    struct nlattr *info = mnl_attr_nest_start(message, IFLA_LINKINFO);

    link->ifi_index = 5;
    mnl_attr_put_strz(message, IFLA_INFO_KIND, "vxlan");
    mnl_attr_put_strz(message, IFLA_INFO_SLAVE_KIND, "vrf");
    mnl_attr_nest_end(message, info);
    message_seed(LINK, message);
}

struct mnl_socket *mnl_socket_open(int bus)
{
    assert(bus == NETLINK_ROUTE);
    return (struct mnl_socket *)&dumped;
}

int mnl_socket_close(struct mnl_socket *socket)
{
    (void)socket;
    return 0;
}

ssize_t mnl_socket_sendto(const struct mnl_socket *socket, const void *request, size_t bytes)
{
    int type = ((const struct nlmsghdr *)request)->nlmsg_type;

    (void)socket;
    dumped = type == RTM_GETQDISC ? QDISC : type == RTM_GETROUTE ? ROUTE : LINK;
    return (ssize_t)bytes;
}

ssize_t mnl_socket_recvfrom(const struct mnl_socket *socket, void *buffer, size_t bytes)
{
    (void)socket, (void)buffer;
    return (ssize_t)bytes;
}

/* Each message has a block of its own, so that ASan sees a read beyond it. */
static bool message_take(struct record record)
{
    if (record.kind % KINDS != dumped)
        return false;
    struct nlmsghdr *message = calloc(1, sizeof(*message) + record.size);

    assert(message);
    message->nlmsg_len = sizeof(*message) + record.size;
    memcpy(message + 1, record.data, record.size);
    int result = taker(message, &facts);

    /* One odd message must not end the dump. */
    assert(result == MNL_CB_OK);
    free(message);
    return true;
}

int mnl_cb_run(const void *buffer, size_t bytes, unsigned sequence, unsigned port, mnl_cb_t take,
               void *context)
{
    (void)buffer, (void)bytes, (void)sequence, (void)port;
    assert(context == &facts);
    taker = take;
    records_each(input.data, input.size, message_take);
    return MNL_CB_STOP;
}

bool fuzz_input(void *data, size_t size)
{
    input = (struct record){ .data = data, .size = size };
    netlink_facts_read(&facts);
    assert(facts.count <= MAX_PORTS);
    for (int i = 0; i < facts.count; i++)
        assert(netlink_interface(&facts, facts.interfaces[i].index) == &facts.interfaces[i]);
    return facts.count > 0;
}
