/* Builds a node info, and validates one that came from another node. */
#include "proto/nodeinfo.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "util/text.h"

static size_t texts_offset(size_t rank_count, size_t port_count)
{
    return sizeof(struct nodeinfo) + rank_count * sizeof(struct nodeinfo_rank) +
           port_count * sizeof(struct nodeinfo_port) + rank_count * port_count;
}

static bool contents_are_sound(const struct nodeinfo *nodeinfo)
{
    size_t start = texts_offset(nodeinfo->rank_count, nodeinfo->port_count);

    if (nodeinfo->ranks_per_task == 0 || nodeinfo->rank_count == 0 ||
        nodeinfo->rank_count > MAX_LOCAL_TASKS || nodeinfo->port_count > MAX_PORTS ||
        start >= nodeinfo->bytes || ((const char *)nodeinfo)[nodeinfo->bytes - 1] != '\0')
        return false;
    size_t limit = nodeinfo->bytes - start;
    bool sound = nodeinfo->warning < limit && nodeinfo->problem < limit;

    for (int i = 0; i < nodeinfo->rank_count; i++) {
        const struct nodeinfo_rank *rank = &nodeinfo_ranks(nodeinfo)[i];

        sound &= rank->rank < MAX_RANKS && (i == 0 || rank->rank > rank[-1].rank) &&
                 rank->cpus < limit && rank->numa < limit && rank->gpus < limit;
    }
    for (int i = 0; i < nodeinfo->port_count; i++) {
        const struct nodeinfo_port *port = &nodeinfo_ports(nodeinfo)[i];

        sound &= port->name < limit && port->rdma < limit && port->pci < limit &&
                 port->family <= PORT_FABRIC && port->kind < PORT_KINDS &&
                 port->state < PORT_STATES && port->prefix <= 128;
    }
    return sound;
}

int nodeinfo_check(const void *data, size_t size, struct error *error)
{
    const struct nodeinfo *nodeinfo = data;

    if (size < offsetof(struct nodeinfo, public_key) || nodeinfo->magic != NODEINFO_MAGIC ||
        !memchr(nodeinfo->name, '\0', sizeof(nodeinfo->name)) ||
        !memchr(nodeinfo->release, '\0', sizeof(nodeinfo->release)))
        return error_set(error,
                         "a node sent something that is no gcoll node info; install the same "
                         "gcoll on all nodes");
    if (strcmp(nodeinfo->release, PACKAGE_VERSION) != 0)
        return error_set(error,
                         "node %s has gcoll %s and this one has " PACKAGE_VERSION
                         "; install the same release on all nodes",
                         nodeinfo->name, nodeinfo->release);
    if (size < sizeof(*nodeinfo) || nodeinfo->bytes < sizeof(*nodeinfo) || nodeinfo->bytes > size ||
        nodeinfo->bytes % 8 != 0 || !contents_are_sound(nodeinfo))
        return error_set(error, "the node info of %s is damaged; check its gcoll installation",
                         nodeinfo->name);
    return 0;
}

void nodeinfo_draft_begin(struct nodeinfo_draft *draft, const char *name, int rank_count,
                          int port_count)
{
    draft->used = texts_offset(rank_count, port_count) + 1;
    draft->room = draft->used + 8;
    draft->nodeinfo = calloc(1, draft->room);
    if (!draft->nodeinfo)
        return;
    *draft->nodeinfo = (struct nodeinfo){
        .magic = NODEINFO_MAGIC,
        .release = PACKAGE_VERSION,
        .ranks_per_task = 1,
        .rank_count = (uint16_t)rank_count,
        .port_count = (uint16_t)port_count,
    };
    text_copy(draft->nodeinfo->name, sizeof(draft->nodeinfo->name), name);
}

nodeinfo_text nodeinfo_draft_text(struct nodeinfo_draft *draft, const char *text)
{
    size_t bytes = strlen(text) + 1, at = draft->used;

    if (!draft->nodeinfo || bytes == 1)
        return 0;
    /* The spare 8 bytes are for the padding at the end. */
    if (at + bytes + 8 > draft->room) {
        struct nodeinfo *grown = realloc(draft->nodeinfo, draft->room = 2 * (at + bytes + 8));

        if (!grown)
            free(draft->nodeinfo);
        if (!(draft->nodeinfo = grown))
            return 0;
    }
    memcpy((char *)draft->nodeinfo + at, text, bytes);
    draft->used += bytes;
    return (nodeinfo_text)(at -
                           texts_offset(draft->nodeinfo->rank_count, draft->nodeinfo->port_count));
}

struct nodeinfo *nodeinfo_draft_end(struct nodeinfo_draft *draft)
{
    if (draft->nodeinfo) {
        draft->nodeinfo->bytes = (uint32_t)(draft->used + 7) & ~7U;
        memset((char *)draft->nodeinfo + draft->used, 0, draft->nodeinfo->bytes - draft->used);
    }
    return draft->nodeinfo;
}
