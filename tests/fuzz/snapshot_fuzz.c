/* An agent's copy of its ranks' activity, which the ranks wrote and which may be torn. */
#include "cli/status/status.h"
#include "proto/snapshot.h"
#include "tests/fuzz/fuzz.h"

void fuzz_seeds(void)
{
    struct node_snapshot node = { PACKAGE_VERSION, .job = 7, .task_count = 2, .node = "n1" };
    struct task_snapshot task = { .phase = PHASE_IN_PROGRAM, .activity.marks_taken = 2 };

    seed_append(&node, sizeof(node));
    task.activity.marks[1] = (struct activity_mark){ 5, 3, 2, .count_word = 8, .name = "world" };
    seed_append(&task, sizeof(task));
    task.activity.wait = (struct activity_wait){ 1, task.activity.marks[1], .members = "0-3" };
    seed_append(&task, sizeof(task));
    seed_end();
    memset(&task, 0xff, sizeof(task));
    task.phase = PHASE_IN_PROGRAM;
    node.task_count = 1;
    seed_append(&node, sizeof(node));
    seed_append(&task, sizeof(task));
    seed_end();
}

void cli_fail(int status, const char *format, ...)
{
    (void)status, (void)format;
    abort();
}

static void snapshot_check(const struct node_snapshot *node, const json_t *snapshot)
{
    const json_t *ranks = json_object_get(snapshot, "ranks"), *rank;
    size_t i;

    assert(json_array_size(ranks) == node->task_count);
    json_array_foreach (ranks, i, rank)
        assert(json_number_at(rank, "rank") == node->tasks[i].rank &&
               json_object_get(rank, "call"));
}

bool fuzz_input(void *data, size_t size)
{
    if (size < sizeof(struct node_snapshot))
        return false;
    /* Aligned as a mapping is. */
    struct bytes bytes = { NULL, size };
    json_t *snapshots = json_array();

    if (posix_memalign(&bytes.data, _Alignof(struct node_snapshot), size) != 0)
        abort();
    memcpy(bytes.data, data, size);
    status_snapshot_add(bytes, 7, ANY, snapshots);
    bool taken = json_array_size(snapshots) > 0;

    if (taken)
        snapshot_check(bytes.data, json_array_get(snapshots, 0));
    json_decref(snapshots);
    free(bytes.data);
    return taken;
}
