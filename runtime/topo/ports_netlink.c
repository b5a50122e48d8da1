/* Dumps the kernel's queueing disciplines, routes and links over rtnetlink, with libmnl. */
#include "topo/ports_netlink.h"

#include <libmnl/libmnl.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <string.h>

enum {
    DUMP_BYTES = 32768,
    BYTES_PER_MEGABIT = 125000
};

static const struct interface_facts unknown;

const struct interface_facts *netlink_interface(const struct netlink_facts *facts, unsigned index)
{
    for (int i = 0; i < facts->count; i++)
        if (facts->interfaces[i].index == index)
            return &facts->interfaces[i];
    return &unknown;
}

static struct interface_facts *interface_get(struct netlink_facts *facts, unsigned index)
{
    const struct interface_facts *found = netlink_interface(facts, index);

    if (found != &unknown)
        return (struct interface_facts *)found;
    if (facts->count == MAX_PORTS)
        return NULL;
    facts->interfaces[facts->count] = (struct interface_facts){ .index = index };
    return &facts->interfaces[facts->count++];
}

static const struct nlattr *attribute_find(const void *payload, size_t bytes, int type,
                                           size_t min_bytes)
{
    const char *end = (const char *)payload + bytes;

    for (const struct nlattr *each = payload; mnl_attr_ok(each, (int)(end - (const char *)each));
         each = mnl_attr_next(each))
        if (mnl_attr_get_type(each) == type && mnl_attr_get_payload_len(each) >= min_bytes)
            return each;
    return NULL;
}

static const struct nlattr *message_attribute(const struct nlmsghdr *message, size_t header_bytes,
                                              int type, size_t min_bytes)
{
    if (mnl_nlmsg_get_payload_len(message) < header_bytes)
        return NULL;
    return attribute_find(mnl_nlmsg_get_payload_offset(message, header_bytes),
                          mnl_nlmsg_get_payload_len(message) - header_bytes, type, min_bytes);
}

static enum interface_kind kind_named(const char *name)
{
    static const char *const tunnels[] = { "bareudp", "erspan", "geneve",    "gre",
                                           "gretap",  "gtp",    "ip6gre",    "ip6gretap",
                                           "ip6tnl",  "ipip",   "ovpn",      "ovpn-dco",
                                           "ppp",     "sit",    "tun",       "vti",
                                           "vti6",    "vxlan",  "wireguard", "xfrm" };

    for (size_t i = 0; i < sizeof(tunnels) / sizeof(tunnels[0]); i++)
        if (!strcmp(name, tunnels[i]))
            return INTERFACE_TUNNEL;
    return strcmp(name, "dummy") ? INTERFACE_ORDINARY : INTERFACE_DUMMY;
}

/* Empty if the link's info has no such text. */
static const char *info_text(const struct nlattr *info, int type)
{
    const struct nlattr *text =
        info ? attribute_find(mnl_attr_get_payload(info), mnl_attr_get_payload_len(info), type, 1)
             : NULL;

    return text && mnl_attr_validate(text, MNL_TYPE_NUL_STRING) == 0 ? mnl_attr_get_str(text) : "";
}

static int link_take(const struct nlmsghdr *message, void *facts)
{
    const struct ifinfomsg *link = mnl_nlmsg_get_payload(message);
    const struct nlattr *info = message_attribute(message, sizeof(*link), IFLA_LINKINFO, 0);
    enum interface_kind kind = kind_named(info_text(info, IFLA_INFO_KIND));
    bool in_vrf = !strcmp(info_text(info, IFLA_INFO_SLAVE_KIND), "vrf");
    struct interface_facts *interface =
        kind != INTERFACE_ORDINARY || in_vrf ? interface_get(facts, link->ifi_index) : NULL;

    if (interface) {
        interface->kind = kind;
        interface->in_vrf = in_vrf;
    }
    return MNL_CB_OK;
}

static int qdisc_take(const struct nlmsghdr *message, void *facts)
{
    const struct tcmsg *qdisc = mnl_nlmsg_get_payload(message);
    const struct nlattr *kind = message_attribute(message, sizeof(*qdisc), TCA_KIND, sizeof("tbf"));
    const struct nlattr *options = message_attribute(message, sizeof(*qdisc), TCA_OPTIONS, 0);

    if (!kind || !options || qdisc->tcm_parent != TC_H_ROOT ||
        memcmp(mnl_attr_get_payload(kind), "tbf", sizeof("tbf")) != 0)
        return MNL_CB_OK;
    const void *nested = mnl_attr_get_payload(options);
    size_t bytes = mnl_attr_get_payload_len(options);
    const struct nlattr *narrow =
        attribute_find(nested, bytes, TCA_TBF_PARMS, sizeof(struct tc_tbf_qopt));
    const struct nlattr *wide = attribute_find(nested, bytes, TCA_TBF_RATE64, sizeof(uint64_t));
    struct interface_facts *interface = narrow ? interface_get(facts, qdisc->tcm_ifindex) : NULL;

    if (interface) {
        const struct tc_tbf_qopt *bucket = mnl_attr_get_payload(narrow);
        uint64_t rate = wide ? mnl_attr_get_u64(wide) : bucket->rate.rate;

        interface->shaped_mbps = (uint32_t)((rate + BYTES_PER_MEGABIT - 1) / BYTES_PER_MEGABIT);
    }
    return MNL_CB_OK;
}

static void route_note(struct netlink_facts *facts, int family, unsigned index)
{
    struct interface_facts *interface = interface_get(facts, index);

    if (interface) {
        interface->routed_ipv4 |= family == AF_INET;
        interface->routed_ipv6 |= family == AF_INET6;
    }
}

static int route_take(const struct nlmsghdr *message, void *facts)
{
    const struct rtmsg *route = mnl_nlmsg_get_payload(message);
    const struct nlattr *leaves =
        message_attribute(message, sizeof(*route), RTA_OIF, sizeof(uint32_t));
    const struct nlattr *paths = message_attribute(message, sizeof(*route), RTA_MULTIPATH, 0);

    if (leaves && (route->rtm_protocol == RTPROT_BOOT || route->rtm_protocol == RTPROT_STATIC ||
                   message_attribute(message, sizeof(*route), RTA_GATEWAY, 0) ||
                   message_attribute(message, sizeof(*route), RTA_VIA, 0)))
        route_note(facts, route->rtm_family, mnl_attr_get_u32(leaves));
    if (!paths)
        return MNL_CB_OK;
    int left = mnl_attr_get_payload_len(paths);

    for (struct rtnexthop *hop = mnl_attr_get_payload(paths);
         left >= (int)sizeof(*hop) && RTNH_OK(hop, left);
         left -= RTNH_ALIGN(hop->rtnh_len), hop = RTNH_NEXT(hop))
        route_note(facts, route->rtm_family, hop->rtnh_ifindex);
    return MNL_CB_OK;
}

static void dump(int type, size_t header_bytes, mnl_cb_t take, struct netlink_facts *facts)
{
    _Alignas(struct nlmsghdr) char buffer[DUMP_BYTES];
    struct mnl_socket *socket = mnl_socket_open(NETLINK_ROUTE);
    struct nlmsghdr *request = mnl_nlmsg_put_header(buffer);

    if (!socket)
        return;
    request->nlmsg_type = (uint16_t)type;
    request->nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP;
    mnl_nlmsg_put_extra_header(request, header_bytes);
    ssize_t bytes = mnl_socket_sendto(socket, request, request->nlmsg_len);

    while (bytes > 0 && (bytes = mnl_socket_recvfrom(socket, buffer, sizeof(buffer))) > 0)
        bytes = mnl_cb_run(buffer, bytes, 0, 0, take, facts);
    mnl_socket_close(socket);
}

void netlink_facts_read(struct netlink_facts *facts)
{
    facts->count = 0;
    dump(RTM_GETQDISC, sizeof(struct tcmsg), qdisc_take, facts);
    dump(RTM_GETROUTE, sizeof(struct rtmsg), route_take, facts);
    dump(RTM_GETLINK, sizeof(struct ifinfomsg), link_take, facts);
}
