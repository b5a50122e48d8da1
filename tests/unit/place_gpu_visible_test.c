/* A missing device file stands for one that the device cgroup denies. */
#include <stdio.h>
#include <string.h>

#include "place_fixture.h"
#include "topo/gpu_visible.h"

static void add_nvidia(const char *root, int bus, int minor, const char *uuid, bool usable)
{
    char path[128], text[512];

    snprintf(path, sizeof(path), "proc/driver/nvidia/gpus/0000:%02x:00.0/information", bus);
    snprintf(text, sizeof(text),
             "Model: \t\t NVIDIA A100\nIRQ:   \t\t 42\nGPU UUID: \t %s\nBus Type: \t PCIe\n"
             "Device Minor: \t %d\nGPU Excluded:\t No\n",
             uuid, minor);
    scratch_write(root, path, text);
    snprintf(path, sizeof(path), "dev/nvidia%d", minor);
    if (usable)
        scratch_write(root, path, "");
}

static void add_kfd_node(const char *root, int node, int simds, int bus, bool usable)
{
    char path[128], text[512];

    snprintf(path, sizeof(path), "sys/class/kfd/kfd/topology/nodes/%d/properties", node);
    snprintf(text, sizeof(text),
             "cpu_cores_count 0\nsimd_count %d\nlocation_id %d\ndomain 0\ndrm_render_minor %d\n"
             "unique_id %d\n",
             simds, bus << 8, 128 + node, 0xab00 + node);
    scratch_write(root, path, text);
    snprintf(path, sizeof(path), "dev/dri/renderD%d", 128 + node);
    if (usable)
        scratch_write(root, path, "");
}

/* The bus of each visible GPU, in the order of ordinals. */
static const char *buses(const char *root, char *variable, char *other_variable)
{
    static char text[GPU_MAX * 4];
    struct gpu_id gpus[GPU_MAX];
    int count = gpu_visible_list(root, (char *[]){ variable, other_variable, NULL }, gpus);
    size_t used = 0;

    text[0] = '\0';
    for (int i = 0; i < count; i++)
        used += snprintf(text + used, sizeof(text) - used, "%s%.2s", i ? " " : "",
                         gpus[i].pci[0] ? gpus[i].pci + strlen("0000:") : "??");
    return text;
}

static void cuda_selects_by_index_or_uuid_in_pci_order(void **state)
{
    const char *root = *state;

    assert_string_equal(buses(root, NULL, NULL), "");
    add_nvidia(root, 0xc1, 0, "GPU-cc22", true);
    add_nvidia(root, 0x07, 2, "GPU-aa11", true);
    add_nvidia(root, 0x41, 1, "GPU-aa22", true);
    assert_string_equal(buses(root, NULL, NULL), "07 41 c1");
    assert_string_equal(buses(root, "CUDA_VISIBLE_DEVICES=2, 0", NULL), "c1 07");
    assert_string_equal(buses(root, "CUDA_VISIBLE_DEVICES=GPU-c,GPU-aa22", NULL), "c1 41");
    assert_string_equal(buses(root, "CUDA_VISIBLE_DEVICES=GPU-aa", NULL), "");
    assert_string_equal(buses(root, "CUDA_VISIBLE_DEVICES=1,-1,0", NULL), "41");
    assert_string_equal(buses(root, "CUDA_VISIBLE_DEVICES=1,7,0", NULL), "41");
    assert_string_equal(buses(root, "CUDA_VISIBLE_DEVICES=", NULL), "");
    assert_string_equal(buses(root, "CUDA_VISIBLE_DEVICES=NoDevFiles", NULL), "");
    assert_string_equal(buses(root, "CUDA_VISIBLE_DEVICES=MIG-GPU-aa22/1/0", NULL), "41");
    assert_string_equal(buses(root, "CUDA_VISIBLE_DEVICES=MIG-1234", NULL), "??");
}

static void a_confined_task_sees_its_gpu_as_ordinal_zero(void **state)
{
    const char *root = *state;
    struct gpu_id gpus[GPU_MAX];

    add_nvidia(root, 0x07, 0, "GPU-aa11", false);
    add_nvidia(root, 0x41, 1, "GPU-bb22", true);
    assert_int_equal(gpu_visible_list(root, (char *[]){ "CUDA_VISIBLE_DEVICES=0", NULL }, gpus), 1);
    assert_string_equal(gpus[0].pci, "0000:41:00.0");
    assert_string_equal(gpus[0].uuid, "GPU-bb22");
    assert_string_equal(buses(root, "CUDA_VISIBLE_DEVICES=MIG-1234", NULL), "41");
}

static void hip_selects_among_what_rocr_leaves(void **state)
{
    const char *root = *state;

    add_kfd_node(root, 0, 0, 0, true);
    add_kfd_node(root, 2, 440, 0xd1, true);
    add_kfd_node(root, 3, 440, 0xd6, false);
    add_kfd_node(root, 9, 440, 0xc9, true);
    add_kfd_node(root, 10, 440, 0xc1, true);
    assert_string_equal(buses(root, NULL, NULL), "d1 c9 c1");
    assert_string_equal(buses(root, "ROCR_VISIBLE_DEVICES=GPU-000000000000ab09", NULL), "c9");
    assert_string_equal(buses(root, "ROCR_VISIBLE_DEVICES=2,1", "HIP_VISIBLE_DEVICES=1"), "c9");
    assert_string_equal(buses(root, "CUDA_VISIBLE_DEVICES=2", NULL), "c1");
    assert_string_equal(buses(root, "CUDA_VISIBLE_DEVICES=2", "HIP_VISIBLE_DEVICES=0"), "d1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(cuda_selects_by_index_or_uuid_in_pci_order, scratch_create,
                                        scratch_remove),
        cmocka_unit_test_setup_teardown(a_confined_task_sees_its_gpu_as_ordinal_zero,
                                        scratch_create, scratch_remove),
        cmocka_unit_test_setup_teardown(hip_selects_among_what_rocr_leaves, scratch_create,
                                        scratch_remove),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
