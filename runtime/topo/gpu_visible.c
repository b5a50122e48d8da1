/* Lists the visible GPUs as CUDA and HIP do. Each runtime starts from the GPUs whose device files
 * the process may open, which access(2) tells without waking a GPU, and then lets *_VISIBLE_DEVICES
 * select and reorder them. */
#include "topo/gpu_visible.h"

#include <dirent.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "util/machine_file.h"
#include "util/text.h"

enum {
    DESCRIPTION_BYTES = 4096
};

struct gpu_list {
    struct gpu_id gpus[GPU_MAX];
    int count;
};

struct driver {
    const char *folder; /* holds one entry per GPU */
    const char *file;   /* describes it */
    /* False if the entry is no GPU that this process may use. */
    bool (*describe)(const char *root, const char *entry, const char *text, struct gpu_id *gpu);
};

/* The rest of the line that starts with `key`, or "". */
static const char *field_text(const char *text, const char *key)
{
    for (const char *at = strstr(text, key); at; at = strstr(at + 1, key))
        if (at == text || at[-1] == '\n')
            return at + strlen(key) + strspn(at + strlen(key), " \t");
    return "";
}

static unsigned long long field_number(const char *text, const char *key)
{
    return strtoull(field_text(text, key), NULL, 10);
}

static bool device_is_usable(const char *root, const char *name, unsigned long long minor)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/dev/%s%llu", root, name, minor);
    return access(path, R_OK | W_OK) == 0;
}

static bool nvidia_describe(const char *root, const char *entry, const char *text,
                            struct gpu_id *gpu)
{
    const char *uuid = field_text(text, "GPU UUID:");
    int uuid_length = (int)strcspn(uuid, "\n");

    *gpu = (struct gpu_id){ .vendor = GPU_NVIDIA };
    snprintf(gpu->pci, sizeof(gpu->pci), "%s", entry);
    /* The driver prints question marks for a UUID that it has not read yet. */
    if (!memchr(uuid, '?', uuid_length))
        snprintf(gpu->uuid, sizeof(gpu->uuid), "%.*s", uuid_length, uuid);
    return !starts_with(field_text(text, "GPU Excluded:"), "Yes") &&
           field_text(text, "Device Minor:")[0] &&
           device_is_usable(root, "nvidia", field_number(text, "Device Minor:"));
}

static bool amd_describe(const char *root, const char *entry, const char *text, struct gpu_id *gpu)
{
    unsigned location = field_number(text, "location_id ");
    unsigned long long unique_id = field_number(text, "unique_id ");

    (void)entry;
    *gpu = (struct gpu_id){ .vendor = GPU_AMD,
                            .render_minor = field_number(text, "drm_render_minor ") };
    snprintf(gpu->pci, sizeof(gpu->pci), "%04x:%02x:%02x.%x",
             (unsigned)field_number(text, "domain "), (location >> 8) & 0xff,
             (location >> 3) & 0x1f, location & 7);
    if (unique_id)
        snprintf(gpu->uuid, sizeof(gpu->uuid), "GPU-%016llx", unique_id);
    /* The driver lists the CPUs as topology nodes too, without SIMD units. */
    return field_number(text, "simd_count ") > 0 &&
           device_is_usable(root, "dri/renderD", gpu->render_minor);
}

/* Numeric order, for node numbers and for PCI addresses alike. */
static int shorter_then_lower(const struct dirent **a, const struct dirent **b)
{
    int longer = (int)strlen((*a)->d_name) - (int)strlen((*b)->d_name);

    return longer ? longer : strcmp((*a)->d_name, (*b)->d_name);
}

static const struct driver nvidia_driver = {
    .folder = "proc/driver/nvidia/gpus",
    .file = "information",
    .describe = nvidia_describe,
};

static const struct driver amd_driver = {
    .folder = "sys/class/kfd/kfd/topology/nodes",
    .file = "properties",
    .describe = amd_describe,
};

static void list_usable(struct gpu_list *list, const char *root, const struct driver *driver)
{
    char folder[PATH_MAX], text[DESCRIPTION_BYTES];
    struct dirent **entries;

    list->count = 0;
    snprintf(folder, sizeof(folder), "%s/%s", root, driver->folder);
    int count = scandir(folder, &entries, NULL, shorter_then_lower);
    if (count < 0)
        return;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;

        if (name[0] != '.' && list->count < GPU_MAX &&
            machine_file_read(text, sizeof(text), "%s/%s/%s", folder, name, driver->file) &&
            driver->describe(root, name, text, &list->gpus[list->count]))
            list->count++;
        free(entries[i]);
    }
    free(entries);
}

/* By index or by a prefix of exactly one UUID; -1 otherwise. */
static int list_find(const struct gpu_list *list, const char *name, size_t length)
{
    int found = -1;

    if (!starts_with(name, "GPU-")) {
        char *end;
        long index = strtol(name, &end, 10);

        return end > name && index >= 0 && index < list->count ? (int)index : -1;
    }
    for (int i = 0; i < list->count; i++) {
        if (strncasecmp(list->gpus[i].uuid, name, length) != 0)
            continue;
        if (found >= 0)
            return -1;
        found = i;
    }
    return found;
}

/* MIG-GPU-<parent>/<gi>/<ci> names its parent. The parent of MIG-<uuid> is known only if there is a
 * single GPU. */
static struct gpu_id mig_parent(const struct gpu_list *list, const char *name)
{
    const char *rest = name + strlen("MIG-");
    int parent = starts_with(rest, "GPU-") ? list_find(list, rest, strcspn(rest, "/,")) : -1;

    if (parent < 0 && list->count == 1)
        parent = 0;
    return parent < 0 ? (struct gpu_id){ .vendor = GPU_NVIDIA } : list->gpus[parent];
}

/* As in the runtimes, the first entry that names no further GPU ends the list. */
static void list_select(struct gpu_list *list, const char *names)
{
    const struct gpu_list usable = *list;
    bool taken[GPU_MAX] = { false };

    if (!names || usable.count == 0)
        return;
    for (list->count = 0; list->count < GPU_MAX; names++) {
        names += strspn(names, " ");
        if (starts_with(names, "MIG-")) {
            /* A process uses one MIG instance at most. */
            list->gpus[list->count++] = mig_parent(&usable, names);
            return;
        }
        int gpu = list_find(&usable, names, strcspn(names, ", "));
        if (gpu < 0 || taken[gpu])
            return;
        taken[gpu] = true;
        list->gpus[list->count++] = usable.gpus[gpu];
        names = strchr(names, ',');
        if (!names)
            return;
    }
}

int gpu_visible_list(const char *root, char *const *environment, struct gpu_id gpus[GPU_MAX])
{
    const char *cuda = environment_find(environment, "CUDA_VISIBLE_DEVICES=");
    const char *hip = environment_find(environment, "HIP_VISIBLE_DEVICES=");
    struct gpu_list list = { .count = 0 };

    list_usable(&list, root, &nvidia_driver);
    list_select(&list, cuda);
    if (list.count == 0) {
        /* HIP selects among what the layer below it left, and also obeys CUDA's variable. */
        list_usable(&list, root, &amd_driver);
        list_select(&list, environment_find(environment, "ROCR_VISIBLE_DEVICES="));
        list_select(&list, hip ? hip : cuda);
    }
    memcpy(gpus, list.gpus, list.count * sizeof(*gpus));
    return list.count;
}
