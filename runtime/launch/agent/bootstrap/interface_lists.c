/* Matches other libraries' lists of interfaces as those libraries do. */
#include "launch/agent/bootstrap/interface_lists.h"

#include <string.h>

static bool name_matches(const char *name, struct word item, bool exactly)
{
    return !strncmp(name, item.start, item.length) && !(exactly && name[item.length]);
}

/* A node info lists all interfaces but lo, unless it is full. */
static bool node_has(const struct nodeinfo *nodeinfo, struct word item, bool exactly)
{
    for (int i = 0; i < nodeinfo->port_count; i++)
        if (name_matches(nodeinfo_string(nodeinfo, nodeinfo_ports(nodeinfo)[i].name), item,
                         exactly))
            return true;
    return name_matches("lo", item, exactly) || nodeinfo->port_count == MAX_PORTS;
}

struct interface_verdict interface_list_judge(enum interface_reader reader, const char *text,
                                              const struct node_map *node_map)
{
    struct interface_verdict verdict = { true, -1 };
    bool is_nccl = reader == READER_NCCL, exactly = !is_nccl || *text == '=';

    if (!*text || (is_nccl && *text == '^'))
        return (struct interface_verdict){ false, -1 };
    for (int node = 0; node < node_map->node_count; node++) {
        struct word rest = word_of(text + (is_nccl && exactly)), item, name;
        bool has_any = false, has_all = true;

        /* After a colon comes NCCL's port, or the label of one of the interface's addresses. */
        while (word_split(&rest, ',', &item) && word_split(&item, ':', &name)) {
            bool has = name.length > 0 && node_has(node_map->nodeinfos[node], name, exactly);

            has_any |= has;
            has_all &= has || name.length == 0;
        }
        verdict.is_unknown &= !has_any;
        if (verdict.failing_node < 0 && !(has_any && (is_nccl || has_all)))
            verdict.failing_node = node;
    }
    return verdict;
}
