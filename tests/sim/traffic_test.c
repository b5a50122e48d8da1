/* What a long call moves within a node of 128 or more CPUs, with one rank on each. It runs every
 * rank's real schedule on gcoll's own placement, and counts; no data moves and nothing is timed.
 *
 * "Flat" is the design of release 0.2: the algorithms that ignore the node's hierarchy, a copy of
 * each message for each reader, and one inbox for all writers to a rank.
 *
 * Two machines are generated. GCOLL_TEST_TOPOLOGIES adds the large ones of that directory. */
#include <glob.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include <cmocka.h>

#include "algo/choice.h"
#include "placement/placement.h"
#include "proto/shared.h"

enum {
    FEWEST_RANKS = 128,
    MOST_RANKS = 256,
    MAX_SENDS = 1024, /* of a round */
    VECTOR_BYTES = 16 << 20,
    BLOCK_BYTES = 64 << 10,
};

/* The first three are bytes, over all ranks. */
struct traffic {
    double copied, reduced, crossing;
    int sharers; /* the most ranks that touch one cache line */
};

struct counter {
    struct round round;
    const struct locality *localities;
    bool is_flat;
    int rank, send_count;
    struct span sends[MAX_SENDS];
    bool has_written[MOST_RANKS]; /* to this rank */
    struct traffic traffic;
};

static void send_count(struct round *round, int peer, int label, const struct span *from)
{
    struct counter *counter = (struct counter *)round;
    int earlier = 0;

    (void)peer, (void)label;
    for (const struct span *each = counter->sends; each < counter->sends + counter->send_count;
         each++)
        earlier += !counter->is_flat && each->buffer == from->buffer &&
                   each->offset == from->offset && each->count == from->count;
    assert_true(counter->send_count < MAX_SENDS);
    counter->sends[counter->send_count++] = *from;
    if (earlier % SHARED_SLOT_READERS == 0)
        counter->traffic.copied += (double)from->count;
    counter->traffic.sharers = MAX(counter->traffic.sharers, earlier % SHARED_SLOT_READERS + 2);
}

/* An operand is reduced straight from shared memory. */
static void recv_count(struct round *round, int peer, int label, const struct span *to,
                       const struct span *operand, enum buffer sent_from)
{
    struct counter *counter = (struct counter *)round;

    (void)label, (void)sent_from;
    *(operand ? &counter->traffic.reduced : &counter->traffic.copied) += (double)to->count;
    if (counter->localities[peer].socket != counter->localities[counter->rank].socket)
        counter->traffic.crossing += (double)to->count;
    counter->has_written[peer] = true;
}

static void copy_count(struct round *round, const struct span *to, const struct span *from)
{
    (void)from;
    ((struct counter *)round)->traffic.copied += (double)to->count;
}

static void rank_count(struct counter *counter, const struct shape *shape,
                       const struct choice *choice)
{
    struct schedule schedule;
    int writers = 0;

    memset(counter->has_written, 0, sizeof(counter->has_written));
    for (size_t segment = 0; segment < choice->segments; segment++) {
        choice_plan(choice, shape, segment, &schedule);
        for (const struct phase *each = schedule.phases; each < schedule.phases + schedule.count;
             each++) {
            for (int k = 0; k < each->rounds; k++) {
                counter->send_count = 0;
                each->round(each, k, &counter->round);
            }
        }
    }
    for (int peer = 0; peer < shape->layout->size; peer++)
        writers += counter->has_written[peer];
    if (counter->is_flat)
        counter->traffic.sharers = MAX(counter->traffic.sharers, writers + 1);
}

static struct traffic traffic_count(struct layout layout, const struct locality *localities,
                                    enum collective collective, bool is_flat)
{
    struct counter counter = { { send_count, recv_count, .copy = copy_count },
                               localities,
                               .is_flat = is_flat };
    struct shape shape = { &layout, collective, .element_bytes = 1,
                           .count =
                               collective > COLLECTIVE_ALLREDUCE ? BLOCK_BYTES : VECTOR_BYTES };
    struct selection selection = { .rails = 1, .node_ranks = layout.size };

    /* Calls on device buffers still get the flat algorithms. */
    shape.on_device = is_flat;
    struct choice choice = choice_make(&shape, &selection);

    shape.on_device = false;
    for (counter.rank = 0; counter.rank < layout.size; counter.rank++) {
        layout_set_rank(&layout, counter.rank);
        rank_count(&counter, &shape, &choice);
    }
    double unit = (double)shape.count * (collective > COLLECTIVE_ALLREDUCE ? layout.size : 1);

    print_message("  %-14s %-16s copies %6.1f and sends %5.1f across sockets for each byte; ",
                  collective_name(collective), is_flat ? "flat" : choice.algorithm->name,
                  counter.traffic.copied / unit, counter.traffic.crossing / unit);
    if (counter.traffic.reduced > 0)
        print_message("%.2f for each reduced; ", counter.traffic.copied / counter.traffic.reduced);
    print_message("%d on a line\n", counter.traffic.sharers);
    return counter.traffic;
}

/* With `cyclic`, neighbouring ranks are on different sockets, as under Slurm's own binding. */
static void localities_find(const struct machine *machine, int size, bool cyclic,
                            struct locality *localities)
{
    static const struct task_request tasks[MOST_RANKS];
    struct placement placement;
    struct error error;

    if (placement_compute(machine,
                          &(struct placement_request){ machine->allowed, BIND_AUTO, size, tasks },
                          &placement, &error) < 0)
        fail_msg("%s", error.text);
    for (int rank = 0; rank < size; rank++)
        localities[rank] = placement_locality(
            machine, &placement.tasks[cyclic ? rank / 2 + rank % 2 * (size / 2) : rank]);
    placement_destroy(&placement);
}

static void machine_check(const struct machine *machine, const char *name, bool cyclic)
{
    int size = hwloc_bitmap_weight(machine->allowed), node_of[MOST_RANKS] = { 0 };
    struct locality localities[MOST_RANKS];
    struct layout layout;

    if (size < FEWEST_RANKS || size > MOST_RANKS || size % 2)
        return;
    print_message("%s, %d ranks%s\n", name, size, cyclic ? ", cyclic" : "");
    localities_find(machine, size, cyclic, localities);
    assert_true(layout_init(&layout, size, 0, node_of));
    assert_non_null(layout.hierarchy = hierarchy_make(localities, size));
    for (enum collective each = COLLECTIVE_BROADCAST; each <= COLLECTIVE_ALLTOALL; each++) {
        struct traffic flat = traffic_count(layout, localities, each, true);
        struct traffic now = traffic_count(layout, localities, each, false);
        double bytes = each > COLLECTIVE_ALLREDUCE ? (double)BLOCK_BYTES * size : VECTOR_BYTES;

        assert_in_range(now.sharers, 2, 16);
        if (each == COLLECTIVE_ALLTOALL)
            continue;
        assert_true(now.crossing <= (each == COLLECTIVE_ALLREDUCE ? 2
                                     : each == COLLECTIVE_REDUCE  ? 1.51
                                                                  : 1) *
                                        bytes);
        assert_true(now.copied <= flat.copied * (each == COLLECTIVE_REDUCE ? 1.02 : 1));
        assert_true(now.copied < 0.8 * flat.copied || each == COLLECTIVE_REDUCE ||
                    each == COLLECTIVE_REDUCE_SCATTER);
    }
    layout_free(&layout);
}

static void file_check(const char *path, const char *name)
{
    struct machine machine;
    struct error error;

    if (machine_load_xml(&machine, path, &error) < 0)
        fail_msg("%s", error.text);
    machine_check(&machine, name, false);
    machine_check(&machine, name, true);
    machine_destroy(&machine);
}

static void generated_check(const char *description)
{
    char path[] = "/tmp/gcoll-machine-XXXXXX";
    hwloc_topology_t topology;

    assert_int_equal(close(mkstemp(path)), 0);
    assert_int_equal(hwloc_topology_init(&topology), 0);
    assert_int_equal(hwloc_topology_set_synthetic(topology, description), 0);
    assert_int_equal(hwloc_topology_load(topology), 0);
    assert_int_equal(hwloc_topology_export_xml(topology, path, 0), 0);
    hwloc_topology_destroy(topology);
    file_check(path, description);
    unlink(path);
}

static void data_crosses_sockets_once_and_no_line_has_more_than_16_ranks(void **state)
{
    const char *directory = getenv("GCOLL_TEST_TOPOLOGIES");
    char pattern[PATH_MAX];
    glob_t files;

    (void)state;
    generated_check("package:2 numa:4 l3:2 core:8 pu:1");
    generated_check("package:2 numa:1 l3:1 core:64 pu:1");
    if (!directory || !directory[0])
        return;
    snprintf(pattern, sizeof(pattern), "%s/*.xml", directory);
    assert_int_equal(glob(pattern, 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++)
        file_check(files.gl_pathv[i], strrchr(files.gl_pathv[i], '/') + 1);
    globfree(&files);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(data_crosses_sockets_once_and_no_line_has_more_than_16_ranks),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
