/* The time and memory that each node spends on turning a large step's node infos into its table. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "plan/step_plan.h"
#include "util/bits.h"
#include "util/clock.h"

enum {
    TASKS = 8,
    RAILS = 8,
    NODEINFO_ROOM = 2048
};

static _Noreturn void die(const char *cause)
{
    fprintf(stderr, "table_scale: %s\n", cause);
    exit(EXIT_FAILURE);
}

static nodeinfo_text numbered(struct nodeinfo_draft *draft, const char *before, int n,
                              const char *after)
{
    char text[64];

    snprintf(text, sizeof(text), "%s%d%s", before, n, after);
    return nodeinfo_draft_text(draft, text);
}

/* Each task has a GPU, and a NIC behind the same switch. */
static struct nodeinfo *nodeinfo_make(int node, bool one_subnet)
{
    struct nodeinfo_draft draft;
    char name[NODE_NAME_BYTES];

    snprintf(name, sizeof(name), "node%05d", node);
    nodeinfo_draft_begin(&draft, name, TASKS, RAILS);
    for (int i = 0; i < TASKS; i++) {
        struct nodeinfo_rank task = { node * TASKS + i, numbered(&draft, "0-7,1", i, "0-190"),
                                      numbered(&draft, "", i, ""),
                                      numbered(&draft, "0000:c", i, ":00.0") };
        struct nodeinfo_port port = {
            .address = { { 10, i, node >> 8, node & 255 } },
            .name = numbered(&draft, "enp", i, "s0np0"),
            .rdma = numbered(&draft, "mlx5_", i, ":1"),
            .pci = numbered(&draft, "0000:d", i, ":00.0"),
            .mbps = 400000,
            .family = PORT_IPV4,
            .prefix = one_subnet ? 8 : 16,
            .link = i,
            .flags = PORT_HAS_LINK_LOCAL | (one_subnet ? PORT_SHARES_SUBNET : 0),
        };

        if (!draft.nodeinfo)
            die("out of memory");
        nodeinfo_ranks(draft.nodeinfo)[i] = task;
        nodeinfo_ports(draft.nodeinfo)[i] = port;
        for (int rail = 0; rail < RAILS; rail++)
            nodeinfo_distances(draft.nodeinfo)[i * RAILS + rail] = rail != i;
    }
    return nodeinfo_draft_end(&draft);
}

static void measure(int nodes, bool one_subnet)
{
    char *nodeinfos = malloc((size_t)nodes * NODEINFO_ROOM);
    size_t bytes = 0;
    struct settings settings;
    struct step_plan step_plan;
    struct error error;
    struct rusage usage;

    /* Node infos arrive in any order; the stride is a prime. */
    for (long i = 0; i < nodes; i++) {
        struct nodeinfo *nodeinfo = nodeinfo_make((int)(i * 7919 % nodes), one_subnet);

        if (!nodeinfos || !nodeinfo || nodeinfo->bytes > NODEINFO_ROOM)
            die("out of memory");
        memcpy(nodeinfos + bytes, nodeinfo, nodeinfo->bytes);
        bytes += nodeinfo->bytes;
        free(nodeinfo);
    }
    settings_init(&settings);
    int64_t began_ns = clock_ns();

    if (step_plan_begin(&step_plan, nodeinfos, bytes, &settings, &error) < 0 ||
        step_plan_finish(&step_plan, &settings, (struct tuning){ 0 }, 0, &error) < 0)
        die(error.text);
    double ms = (double)(clock_ns() - began_ns) / 1e6;

    if (bits_count(table_nodes(step_plan.table)[nodes - 1].rails) != RAILS)
        die("the table lacks rails");
    getrusage(RUSAGE_SELF, &usage);
    printf("%6d %8d %8.1f %9.1f %10.1f %10.1f\n", nodes, one_subnet ? 1 : RAILS, ms,
           (double)usage.ru_maxrss / 1024, (double)bytes / (1 << 20),
           (double)step_plan.table->bytes / (1 << 20));
    step_plan_destroy(&step_plan);
    free(nodeinfos);
}

int main(void)
{
    puts(" nodes  subnets       ms  peak MiB  infos MiB  table MiB");
    for (int one_subnet = 0; one_subnet < 2; one_subnet++) {
        for (int nodes = 1250, status; nodes <= 10000; nodes *= 2) {
            fflush(stdout);
            /* A process for each size, so that each has a peak of its own. */
            if (fork() == 0) {
                measure(nodes, one_subnet);
                return EXIT_SUCCESS;
            }
            if (wait(&status) < 0 || status != 0)
                return EXIT_FAILURE;
        }
    }
    return EXIT_SUCCESS;
}
