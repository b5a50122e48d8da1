/* Checks the kernel's settings: resource limits, ARP and IPv6 where NICs share a subnet, and the
 * ports that the setting `rails` names. */

#include "cli/doctor/doctor.h"
#include "topo/ports.h"

enum {
    ENOUGH_FILES = 4096 /* the agent holds a copy of every link of its node's ranks */
};

#define ENOUGH_LOCKED_BYTES ((rlim_t)1 << 30)

static void files_check(void)
{
    struct rlimit files;

    getrlimit(RLIMIT_NOFILE, &files);
    /* gcoll raises the soft limit itself. */
    if (files.rlim_max < ENOUGH_FILES)
        finding_add("nofile", LEVEL_PROBLEM,
                    "set LimitNOFILE=131072 in slurmd's unit, and nofile in limits.conf for logins",
                    "the hard limit is %ju open files, which a large step uses up",
                    (uintmax_t)files.rlim_max);
    else
        finding_add("nofile", LEVEL_OK, NULL, "the hard limit is %ju open files",
                    (uintmax_t)files.rlim_max);
}

void locked_memory_check(struct rlimit locked)
{
    if (locked.rlim_max < ENOUGH_LOCKED_BYTES)
        finding_add("memlock", LEVEL_PROBLEM,
                    "set LimitMEMLOCK=infinity in slurmd's unit, and "
                    "PropagateResourceLimitsExcept=MEMLOCK in slurm.conf",
                    "the hard limit is %ju KiB of locked memory, too little for RDMA",
                    (uintmax_t)locked.rlim_max / 1024);
    else if (locked.rlim_cur < ENOUGH_LOCKED_BYTES)
        finding_add("memlock", LEVEL_NOTE,
                    "run `ulimit -l hard`, or set PropagateResourceLimitsExcept=MEMLOCK in "
                    "slurm.conf",
                    "the soft limit is %ju KiB of locked memory, too little for libraries that "
                    "use RDMA and do not raise it",
                    (uintmax_t)locked.rlim_cur / 1024);
    else
        finding_add("memlock", LEVEL_OK, NULL, "enough memory may be locked for RDMA");
}

void limits_check(bool has_rdma)
{
    struct rlimit locked;

    files_check();
    if (has_rdma && getrlimit(RLIMIT_MEMLOCK, &locked) == 0)
        locked_memory_check(locked);
}

static void name_add(struct error *names, const char *name)
{
    struct word rest = word_of(names->text), item;

    while (word_split(&rest, ',', &item))
        if (word_is(item, name))
            return;
    error_append(names, "%s%s", names->text[0] ? ", " : "", name);
}

void subnets_check(const struct settings *settings)
{
    static struct port_list list;
    struct error error, apart = { "" }, routed = { "" }, mixed = { "" };
    struct rail_filter filter;

    if (ports_discover(&list, &error) < 0 ||
        rail_filter_parse(settings->rails, &filter, &error) < 0) {
        finding_add_error("subnets", "", &error);
        return;
    }
    ports_filter(&list, &filter);
    for (const struct port *port = list.ports; port < list.ports + list.count; port++) {
        unsigned flags = port->nodeinfo.flags;

        if (port->nodeinfo.state == PORT_USABLE && flags & PORT_SHARES_SUBNET)
            name_add(flags & (PORT_HAS_LINK_LOCAL | PORT_STRICT_ARP) ? &apart
                     : flags & PORT_SOURCE_ROUTED                    ? &routed
                                                                     : &mixed,
                     port->name);
    }
    if (mixed.text[0])
        finding_add("subnets", LEVEL_PROBLEM,
                    "run `sysctl net.ipv6.conf.all.disable_ipv6=0`, or `sysctl "
                    "net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2 "
                    "net.ipv4.conf.all.rp_filter=2`, and keep it in /etc/sysctl.d",
                    "one NIC may carry everything, because these share a subnet without IPv6 "
                    "link-local addresses or strict ARP: %s",
                    mixed.text);
    if (routed.text[0])
        finding_add("subnets", LEVEL_NOTE, "see that `ip rule` has a rule for each one's address",
                    "these share a subnet and have arp_filter, so routing rules must keep them "
                    "apart: %s",
                    routed.text);
    if (apart.text[0])
        finding_add("subnets", LEVEL_OK, NULL,
                    "these share a subnet, and IPv6 or strict ARP keeps them apart: %s",
                    apart.text);
    if (!mixed.text[0] && !routed.text[0] && !apart.text[0])
        finding_add("subnets", LEVEL_OK, NULL, "no NICs share a subnet");
}

/* Each term is applied alone, to ports that all count as usable, so that those that are down show
 * too. Returns false if the node lacks something. */
static bool term_check(const struct port_list *list, const struct rail_filter *filter, int term,
                       enum level level)
{
    static struct port_list copy;
    struct rail_filter alone = { 1, { filter->terms[term] } };
    struct word text = filter->terms[term].text;
    struct error idle = { "" };
    bool any_works = false;

    for (int i = 0; i < filter->count; i++)
        if (filter->terms[i].excludes)
            alone.terms[alone.count++] = filter->terms[i];
    copy = *list;
    copy.matched_terms = 0;
    for (int i = 0; i < copy.count; i++)
        copy.ports[i].nodeinfo.state = PORT_USABLE;
    ports_filter(&copy, &alone);
    for (int i = 0; i < copy.count; i++) {
        const struct nodeinfo_port *port = &list->ports[i].nodeinfo;

        if (copy.ports[i].nodeinfo.state != PORT_USABLE)
            continue;
        if (port->state != PORT_DOWN && port->state != PORT_UNADDRESSED)
            any_works = true;
        else
            name_add(&idle, list->ports[i].name);
    }
    if (!(copy.matched_terms & 1))
        finding_add("rails", level,
                    "correct the setting, or check the adapter and its driver; where the nodes' "
                    "names differ, give a subnet",
                    "`rails` names %.*s, which this machine lacks", text.length, text.start);
    else if (idle.text[0])
        finding_add("rails", any_works ? LEVEL_NOTE : level,
                    "check the cable, the switch port and the interface's configuration",
                    "`rails` names %.*s, but these are down or have no address: %s", text.length,
                    text.start, idle.text);
    return copy.matched_terms & 1 && !idle.text[0];
}

/* A login node need not have the compute nodes' rails. */
void expected_rails_check(const struct settings *settings, bool on_compute_node)
{
    static struct port_list list;
    struct rail_filter filter;
    struct error unused; /* subnets_check() has told it */
    bool sound = true;

    if (ports_discover(&list, &unused) < 0 ||
        rail_filter_parse(settings->rails, &filter, &unused) < 0 || filter.count == 0 ||
        filter.terms[0].excludes)
        return;
    for (int term = 0; term < filter.count && !filter.terms[term].excludes; term++)
        sound &= term_check(&list, &filter, term, on_compute_node ? LEVEL_PROBLEM : LEVEL_NOTE);
    if (sound)
        finding_add("rails", LEVEL_OK, NULL, "all that `rails` names is up: %s", settings->rails);
}
