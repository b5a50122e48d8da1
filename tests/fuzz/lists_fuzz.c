/* Lists of nodes, ranks, CPUs and visible GPUs. Every input is read as all four. */
#include <stdio.h>

#include "tests/fuzz/fuzz.h"
#include "topo/gpu_visible.h"
#include "topo/step_cpus.h"
#include "util/bounds.h"
#include "util/ranges.h"

enum {
    RANK_LIMIT = 200,
    GPU_COUNT = 3 /* of each vendor, in machines/ */
};

struct ranks {
    int count, ranks[RANK_LIMIT];
};

void fuzz_seeds(void)
{
    seed_texts((const char *[]){ "n[1-3,07],login", "nid[000998-001002]", "0-7,12,16-64:8",
                                 "0-3, 8\n", "2,0,1", "GPU-a1,GPU-b", "MIG-GPU-a2/1/0",
                                 "GPU-00000000000000ff", NULL });
}

static void node_note(const char *name, void *count)
{
    assert(strlen(name) < NODE_NAME_BYTES);
    ++*(long *)count;
}

static void rank_note(uint32_t rank, void *context)
{
    struct ranks *list = context;

    assert(rank < RANK_LIMIT && list->count < RANK_LIMIT);
    list->ranks[list->count++] = (int)rank;
}

static void ranks_read(const char *text)
{
    struct ranks read = { 0 }, again = { 0 };
    char written[8 * RANK_LIMIT];

    rank_list_each(text, RANK_LIMIT, rank_note, &read);
    rank_list_write(&(struct sequence){ read.count, .storage = read.ranks }, written,
                    sizeof(written));
    rank_list_each(written, RANK_LIMIT, rank_note, &again);
    assert(memcmp(&read, &again, sizeof(read)) == 0);
}

static int gpus_count(const char *root, const char *variable, const char *text)
{
    struct gpu_id gpus[GPU_MAX];
    char *environment[2] = { NULL };

    if (asprintf(environment, "%s=%s", variable, text) < 0)
        abort();
    int count = gpu_visible_list(root, environment, gpus);

    assert(count <= GPU_COUNT + 1);
    free(environment[0]);
    return count;
}

bool fuzz_input(void *data, size_t size)
{
    char *text = text_of(data, size);
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    long nodes = 0;

    node_list_each(text, node_note, &nodes);
    assert(nodes <= MAX_NODES);
    ranks_read(text);
    bool has_cpus = cpu_list_parse(text, cpus);
    bool has_nvidia = gpus_count("machines/nvidia", "CUDA_VISIBLE_DEVICES", text);
    bool has_amd = gpus_count("machines/amd", "HIP_VISIBLE_DEVICES", text);

    assert(!has_cpus || hwloc_bitmap_weight(cpus) > 0);
    hwloc_bitmap_free(cpus);
    free(text);
    return has_cpus && has_nvidia && has_amd;
}
