/* The kernel's messages about shapers, routes and interfaces. A record is the payload of one. */
#include "topo/ports_netlink.c" /* NOLINT(bugprone-suspicious-include): no socket is opened */

#include "tests/fuzz/fuzz.h"

enum {
    QDISC,
    ROUTE,
    LINK,
    KINDS
};

static struct netlink_facts facts;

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
    mnl_attr_nest_end(message, info);
    message_seed(LINK, message);
}

static bool message_take(struct record record)
{
    static const mnl_cb_t takers[KINDS] = { qdisc_take, route_take, link_take };
    struct nlmsghdr *message = calloc(1, sizeof(*message) + record.size);

    assert(message);
    message->nlmsg_len = sizeof(*message) + record.size;
    memcpy(message + 1, record.data, record.size);
    int result = takers[record.kind % KINDS](message, &facts);

    /* One odd message must not end the dump. */
    assert(result == MNL_CB_OK);
    free(message);
    return facts.count > 0;
}

bool fuzz_input(void *data, size_t size)
{
    facts.count = 0;
    bool any = records_each(data, size, message_take);

    assert(facts.count <= MAX_PORTS);
    for (const struct interface_facts *each = facts.interfaces;
         each < facts.interfaces + facts.count; each++) {
        assert(netlink_kind(&facts, each->index) == each->kind);
        assert(netlink_shaped_mbps(&facts, each->index) == each->shaped_mbps);
        assert(netlink_is_routed(&facts, AF_INET, each->index) == each->routed_ipv4);
        assert(netlink_is_routed(&facts, AF_INET6, each->index) == each->routed_ipv6);
    }
    return any;
}
