/* The user's GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME, on a node that has only lo. */
#include "launch/agent/bootstrap/interface_lists.h"
#include "tests/fuzz/fuzz.h"

void fuzz_seeds(void)
{
    seed_texts((const char *const[]){ "lo", "=eth0,lo:5000", "^docker,lo", "l, ib,,", "=", NULL });
}

bool fuzz_input(void *data, size_t size)
{
    static const struct nodeinfo nodeinfo;
    const struct node_map node_map = { 1, 1, (const struct nodeinfo *[]){ &nodeinfo } };
    char *text = text_of(data, size);
    struct interface_verdict gloo = interface_list_judge(READER_GLOO, text, &node_map);
    struct interface_verdict nccl = interface_list_judge(READER_NCCL, text, &node_map);

    assert(gloo.is_unknown || !*text || strstr(text, "lo"));
    assert(nccl.is_unknown == (nccl.failing_node == 0));
    free(text);
    return !nccl.is_unknown;
}
