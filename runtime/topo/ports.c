/* Operations on a list of ports, whether discovered or made up: sorting, numbering the physical
 * links, and applying --gcoll-rails. */
#include "topo/ports.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "util/bits.h"

struct port *port_add(struct port_list *list, const char *name)
{
    if (list->count == MAX_PORTS)
        return NULL;
    struct port *port = memset(&list->ports[list->count++], 0, sizeof(*port));

    text_copy(port->name, sizeof(port->name), name);
    text_copy(port->link_name, sizeof(port->link_name), name);
    return port;
}

/* PCI order is the same on identical nodes, whatever their interfaces are called. */
static int link_compare(const struct port *a, const struct port *b)
{
    int order = strcmp(a->pci, b->pci);

    return order ? order : strverscmp(a->link_name, b->link_name);
}

static int port_compare(const void *first, const void *second)
{
    const struct port *a = first, *b = second;
    int order = link_compare(a, b);

    if (order == 0 && (order = strverscmp(a->name, b->name)) == 0)
        order = memcmp(&a->nodeinfo.address, &b->nodeinfo.address, sizeof(a->nodeinfo.address));
    return order;
}

static bool ports_share_subnet(const struct nodeinfo_port *a, const struct nodeinfo_port *b)
{
    return a->link != b->link && a->family == b->family && b->state != PORT_DOWN &&
           (a->family == PORT_IPV4 || a->family == PORT_IPV6) &&
           !((a->flags | b->flags) & PORT_FLOATING) &&
           subnet_holds(a->address, a->prefix, b->address);
}

void ports_relate(struct port_list *list)
{
    struct port *ports = list->ports;

    qsort(ports, list->count, sizeof(*ports), port_compare);
    for (int i = 0; i < list->count; i++)
        ports[i].nodeinfo.link =
            i ? ports[i - 1].nodeinfo.link + !!link_compare(&ports[i - 1], &ports[i]) : 0;
    for (int i = 0; i < list->count; i++)
        for (int j = 0; j < list->count; j++)
            if (ports_share_subnet(&ports[i].nodeinfo, &ports[j].nodeinfo))
                ports[i].nodeinfo.flags |= PORT_SHARES_SUBNET;
}

/* A term is a prefix only on a node where it is no port's whole name. */
static bool term_is_prefix(const struct rail_term *term, const struct port_list *list)
{
    for (const struct port *port = list->ports; port < list->ports + list->count; port++)
        if (rail_term_names(term, port->name) || rail_term_names(term, port->rdma))
            return false;
    return true;
}

static bool term_matches(const struct rail_term *term, const struct port_list *list,
                         const struct port *port)
{
    if (!term->family)
        return rail_term_names(term, port->name) || rail_term_names(term, port->rdma) ||
               ((rail_term_begins(term, port->name) || rail_term_begins(term, port->rdma)) &&
                term_is_prefix(term, list));
    return port->nodeinfo.family == (term->family == AF_INET ? PORT_IPV4 : PORT_IPV6) &&
           subnet_holds(term->network, term->prefix, port->nodeinfo.address);
}

/* Naming an IP-over-InfiniBand interface or its subnet names the fabric's port too. */
static bool term_selects(const struct rail_term *term, const struct port_list *list,
                         const struct port *port)
{
    bool selects = term_matches(term, list, port);

    for (int i = 0; i < list->count && port->nodeinfo.family == PORT_FABRIC && port->rdma[0]; i++)
        selects |=
            !strcmp(list->ports[i].rdma, port->rdma) && term_matches(term, list, &list->ports[i]);
    return selects;
}

void ports_filter(struct port_list *list, const struct rail_filter *filter)
{
    for (int i = 0; i < list->count; i++) {
        struct port *port = &list->ports[i];
        bool wanted = filter->count == 0 || filter->terms[0].excludes;

        /* Exclusions come last, so they win. */
        for (int t = 0; t < filter->count; t++) {
            if (term_selects(&filter->terms[t], list, port)) {
                list->matched_terms |= bit(t);
                wanted = !filter->terms[t].excludes;
                port->nodeinfo.flags |= wanted ? PORT_ASKED_FOR : 0;
            }
        }
        port->nodeinfo.flags |= wanted ? 0 : PORT_LEFT_OUT;
        if (!wanted && port->nodeinfo.state == PORT_USABLE)
            port->nodeinfo.state = PORT_EXCLUDED;
    }
}
