/* `gcoll check` measures every port of every node of a step, and names those that are bad.
 *
 * The lowest rank of each node does the node's part. It gets all node infos from its agent, so it
 * also knows the ports that the launch has left out. The rails are measured one after another, each
 * in rounds of disjoint pairs. The nodes keep in step and share their counts through libgcoll,
 * which takes whichever rails work. Each node then draws the same conclusions. */
#include <sched.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/random.h>
#include <unistd.h>

#include "cli/check/measure.h"
#include "cli/check/result.h"
#include "cli/cli.h"
#include "gcoll.h"
#include "launch/agent/bootstrap/networks.h"
#include "proto/message.h"
#include "util/bits.h"
#include "util/machine_file.h"
#include "util/sealed.h"

enum {
    AGENT_PATIENCE_MS = 30000
};

static const char usage[] =
    "usage: srun --gcoll gcoll check [OPTION]...\n\n"
    "Measures the latency, loss and bandwidth of every port of every node, and names those that\n"
    "are bad. The exit status is then 1. srun's --gcoll-rails narrows the ports.\n\n"
    "  --milliseconds=N   to send at full speed, in each round and direction; by default 400\n"
    "  --json             print JSON\n";

struct run {
    int milliseconds;
    bool json;
    struct bytes networks; /* the agent's answer */
    struct step step;      /* as much of the agent's as a route needs */
    gcoll_comm *leaders;   /* a node's number is its rank here */
    int listener;
    uint32_t serial;
    struct station *stations; /* by node, like the next */
    struct counts *counts;
    struct check check;
};

static void succeed(int result)
{
    if (result != GCOLL_OK)
        cli_fail(EXIT_FAILURE, "%s", gcoll_last_error());
}

static void *zeroed(size_t count, size_t bytes)
{
    void *memory = calloc(count, bytes);

    if (!memory)
        cli_fail(EXIT_FAILURE, "out of memory");
    return memory;
}

static void options_read(struct run *run, int argc, char **argv)
{
    static const struct option own[] = { { "milliseconds", required_argument, NULL, 'm' },
                                         { "json", no_argument, NULL, 'j' },
                                         { 0 } };

    for (int option; (option = cli_option(argc, argv, "", own, usage, false)) != -1;) {
        if (option == 'm')
            run->milliseconds = (int)cli_number("--milliseconds", optarg, 20, 60000);
        else
            run->json = true;
    }
    if (optind < argc)
        cli_fail(EXIT_USAGE, "%s is not an option; see `gcoll check --help`", argv[optind]);
}

static void networks_fetch(struct run *run)
{
    struct message message = { .kind = MESSAGE_NETWORKS };
    struct descriptors reply = { 0 };
    const char *name = getenv(AGENT_VARIABLE);
    int fd = name ? agent_socket_connect(name) : -1;
    struct error error;

    if (fd < 0 || message_send(fd, &message, NULL, 0) < 0 ||
        message_receive(fd, &message, &reply, AGENT_PATIENCE_MS) <= 0 || reply.count != 1 ||
        sealed_map(reply.fds[0], sizeof(struct networks), &run->networks) < 0 ||
        strncmp(run->networks.data, PACKAGE_VERSION, RELEASE_BYTES) != 0)
        cli_fail(EXIT_FAILURE, "the step's agent does not describe the networks; use the gcoll "
                               "command of the release that the site installed");
    descriptors_close(&reply);
    close(fd);
    const struct networks *networks = run->networks.data;

    if (step_plan_begin(&run->step.plan, networks + 1, run->networks.size - sizeof(*networks),
                        &networks->settings, &error) < 0)
        cli_fail(EXIT_FAILURE, "%s", error.text);
    run->step.args.ports = networks->ports;
    run->check.plan = &run->step.plan;
    run->check.filtered = networks->filtered;
    run->check.filter = networks->settings.rails;
    run->check.rail_set = inventory_rails(&run->step.plan.ip, networks->chosen);
}

static void leaders_join(struct run *run, gcoll_comm *world)
{
    int nodes = run->step.plan.node_map.node_count, *ranks = zeroed(nodes, sizeof(*ranks));

    for (int node = 0; node < nodes; node++)
        ranks[node] = (int)nodeinfo_ranks(step_nodeinfo(&run->step, node))[0].rank;
    succeed(gcoll_comm_create(world, ranks, nodes, &run->leaders));
    free(ranks);
}

static void leaders_await(void *context)
{
    succeed(gcoll_barrier(((struct run *)context)->leaders, NULL));
}

static void stations_exchange(struct run *run)
{
    const struct step *step = &run->step;
    struct station own = { .cpus = MAX_STREAMS };
    uint16_t port;
    cpu_set_t cpus;

    if ((run->listener = tcp_port_listen(step->args.ports, &port)) < 0 ||
        getrandom(&own.token, sizeof(own.token), 0) != sizeof(own.token))
        cli_fail(EXIT_FAILURE, "cannot listen on %s: %s", step_nodeinfo(step, step->node)->name,
                 cause_text(step, errno));
    own.tcp_port = port;
    if (sched_getaffinity(0, sizeof(cpus), &cpus) == 0)
        own.cpus = CPU_COUNT(&cpus);
    for (uint64_t set = step->plan.ip.present[step->node]; set; set &= set - 1) {
        char folder[128];

        snprintf(folder, sizeof(folder), "/sys/class/net/%s",
                 step_interface(step, bits_first(set)));
        own.mtus[bits_first(set)] = (uint32_t)attribute_number(folder, "mtu", 0);
    }
    succeed(gcoll_allgather(run->leaders, &own, run->stations, sizeof(own), GCOLL_UINT8, NULL));
    /* Alike on all nodes, so that their figures can be compared. */
    run->check.streams = MAX_STREAMS;
    for (int node = 0; node < step->plan.node_map.node_count; node++)
        run->check.streams = MIN(run->check.streams, (int)run->stations[node].cpus);
}

static void rail_prepare(const struct run *run, struct checked_rail *checked, int rail)
{
    const struct rails *rails = &run->step.plan.ip;
    int nodes = rails->node_map->node_count, count = 0;

    checked->rail = rail;
    checked->nodes = zeroed(nodes, sizeof(*checked->nodes));
    checked->mtus = zeroed(nodes, sizeof(*checked->mtus));
    checked->evidence.ports = zeroed(nodes, sizeof(*checked->evidence.ports));
    for (int node = 0; node < nodes; node++) {
        if (bits_have(rails->present[node], rail)) {
            run->check.scratch[count] = checked->mtus[count] = run->stations[node].mtus[rail];
            checked->nodes[count++] = node;
        }
    }
    checked->evidence.port_count = count;
    checked->usual_mtu = (uint32_t)median_of(run->check.scratch, count);
    for (int i = 0; i < count; i++)
        checked->evidence.ports[i].small_mtu = checked->mtus[i] < checked->usual_mtu;
}

/* A packet may be sent again though it has arrived, and a NIC that merges packets may have them
 * counted as one. So both signs are needed. */
static uint32_t packets_lost(const struct counts *from, const struct counts *to)
{
    return from->sent > to->received ? MIN(from->sent - to->received, from->resent) : 0;
}

static struct figures figures_of(const struct counts *own, const struct counts *other)
{
    return (struct figures){ .reached = own->reached && other->reached,
                             .round_trip_us = MIN(own->round_trip_us, other->round_trip_us),
                             .packets = own->sent + other->sent,
                             .lost = packets_lost(own, other) + packets_lost(other, own),
                             .send_mbps = own->send_mbps,
                             .receive_mbps = other->send_mbps };
}

static void round_run(struct run *run, struct checked_rail *checked)
{
    struct evidence *evidence = &checked->evidence;
    struct pair pair = { &run->step, checked->rail, -1, run->serial++,
                         .streams = run->check.streams };

    for (int i = 0; i < evidence->port_count; i++) {
        int partner = evidence->ports[i].trials[evidence->rounds].partner;

        if (checked->nodes[i] == run->step.node && partner != NO_PARTNER)
            pair.partner = checked->nodes[partner];
    }
    pair_dial(&pair, run->stations);
    leaders_await(run);
    pair_accept(&pair, &run->stations[run->step.node], run->listener);
    pair_trickle(&pair);
    leaders_await(run);
    struct counts own = pair_count(&pair);

    own.send_mbps = pair_flood(&pair, run->milliseconds, leaders_await, run);
    pair_close(&pair);
    succeed(gcoll_allgather(run->leaders, &own, run->counts, sizeof(own), GCOLL_UINT8, NULL));
    for (int i = 0; i < evidence->port_count; i++) {
        struct trial *trial = &evidence->ports[i].trials[evidence->rounds];

        if (trial->partner != NO_PARTNER)
            trial->figures = figures_of(&run->counts[checked->nodes[i]],
                                        &run->counts[checked->nodes[trial->partner]]);
    }
    evidence->rounds++;
    evidence_judge(evidence, run->check.scratch);
}

static void progress_print(const struct run *run, const struct checked_rail *checked, int pairs)
{
    char name[NODE_NAME_BYTES];

    if (run->step.node != 0)
        return;
    text_copy(name, sizeof(name), rail_name(&run->step.plan.ip, checked->rail));
    text_make_plain(name, strlen(name) + 1);
    fprintf(stderr, "gcoll: rail %d of %d (%s), round %d: %d pair%s%s\n", run->check.rail_count,
            bits_count(run->check.rail_set), name, checked->evidence.rounds + 1, pairs,
            pairs == 1 ? "" : "s", checked->evidence.rounds < SURVEY_ROUNDS ? "" : " in doubt");
}

static void rails_measure(struct run *run)
{
    for (uint64_t set = run->check.rail_set; set; set &= set - 1) {
        struct checked_rail *checked = &run->check.rails[run->check.rail_count++];
        int pairs;

        rail_prepare(run, checked, bits_first(set));
        if (bits_have(run->check.filtered, checked->rail) &&
            run->step.plan.ip.rails[checked->rail].kind != PORT_ETHERNET)
            continue;
        while (checked->evidence.rounds < ROUNDS &&
               (pairs = pairs_choose(&checked->evidence)) > 0) {
            progress_print(run, checked, pairs);
            round_run(run, checked);
        }
    }
}

static int result_tell(const struct run *run)
{
    json_t *result = result_build(&run->check);

    if (!result)
        cli_fail(EXIT_FAILURE, "out of memory");
    int status = json_array_size(json_object_get(result, "problems")) ? EXIT_FAILURE : EXIT_SUCCESS;

    if (run->json) {
        cli_print_json(result);
        return status;
    }
    result_print(result, stdout);
    json_decref(result);
    if (fflush(stdout) != 0)
        cli_fail(EXIT_FAILURE, "cannot write the result");
    return status;
}

static int node_lead(struct run *run, gcoll_comm *world)
{
    size_t nodes = run->step.plan.node_map.node_count;

    run->stations = zeroed(nodes, sizeof(*run->stations));
    run->counts = zeroed(nodes, sizeof(*run->counts));
    run->check.scratch = zeroed(2 * nodes, sizeof(*run->check.scratch));
    leaders_join(run, world);
    stations_exchange(run);
    rails_measure(run);
    return run->step.node == 0 ? result_tell(run) : EXIT_SUCCESS;
}

int check_main(int argc, char **argv)
{
    static struct run run = { .milliseconds = 400 };
    gcoll_comm *world;

    cli_join_step();
    options_read(&run, argc, argv);
    succeed(gcoll_comm_get("world", &world));
    networks_fetch(&run);
    run.step.node = node_map_find(&run.step.plan.node_map, gcoll_rank(world));
    int status = run.step.node >= 0 ? node_lead(&run, world) : EXIT_SUCCESS;

    /* Only so that no task ends early, after which srun --wait would kill the rest. */
    gcoll_barrier(world, NULL);
    return status;
}
