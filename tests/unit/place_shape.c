/* Writes a shape as hwloc XML and loads it, as `gcoll plan --topology` would. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "place_fixture.h"

struct writer {
    const struct shape *shape;
    FILE *file;
};

/* Opens an object over `count` cores from `first` on; over one of their threads unless it is -1. */
static void open_object(const struct writer *writer, const char *type, int os_index, int first,
                        int count, int only_thread)
{
    const struct shape *shape = writer->shape;
    int cores = shape->packages * shape->numa_per_package * shape->cores_per_numa;
    hwloc_bitmap_t cpus = bits(""), nodes = bits("");
    char cpu_text[1024], node_text[64];

    for (int core = first; core < first + count; core++) {
        hwloc_bitmap_set(nodes, core / shape->cores_per_numa);
        for (int thread = 0; thread < shape->threads; thread++)
            if (only_thread < 0 || thread == only_thread)
                hwloc_bitmap_set(cpus, thread * cores + core);
    }
    hwloc_bitmap_snprintf(cpu_text, sizeof(cpu_text), cpus);
    hwloc_bitmap_snprintf(node_text, sizeof(node_text), nodes);
    fprintf(writer->file,
            "<object type=\"%s\" os_index=\"%d\" cpuset=\"%s\" complete_cpuset=\"%s\" "
            "nodeset=\"%s\" complete_nodeset=\"%s\">\n",
            type, os_index, cpu_text, cpu_text, node_text, node_text);
}

static void close_object(const struct writer *writer)
{
    fputs("</object>\n", writer->file);
}

/* The PCI domain is the NUMA node's number and the bus the switch's, from 1. */
static void write_devices(const struct writer *writer, int numa)
{
    const struct shape *shape = writer->shape;

    fprintf(
        writer->file,
        "<object type=\"Bridge\" bridge_type=\"0-1\" depth=\"0\" bridge_pci=\"%04x:[00-ff]\">\n",
        numa);
    for (int bus = 1; bus <= shape->switches_per_numa; bus++) {
        fprintf(writer->file,
                "<object type=\"Bridge\" bridge_type=\"1-1\" depth=\"1\" "
                "bridge_pci=\"%04x:[%02x-%02x]\" pci_busid=\"%04x:00:%02x.0\" "
                "pci_type=\"0604 [1000:c010] [0000:0000] 00\">\n",
                numa, bus, bus, numa, bus);
        for (int slot = 0; slot < shape->gpus_per_switch + shape->nics_per_switch; slot++)
            fprintf(writer->file,
                    "<object type=\"PCIDev\" pci_busid=\"%04x:%02x:%02x.0\" "
                    "pci_type=\"%s [0000:0000] 00\"/>\n",
                    numa, bus, slot,
                    slot < shape->gpus_per_switch ? "0302 [10de:20b0]" : "0207 [15b3:101b]");
        close_object(writer);
    }
    close_object(writer);
}

static void write_numa_node(const struct writer *writer, int numa)
{
    const struct shape *shape = writer->shape;
    int count = shape->cores_per_numa, first = numa * count;
    int cores = shape->packages * shape->numa_per_package * count;

    open_object(writer, "Group", numa, first, count, -1);
    open_object(writer, "NUMANode", numa, first, count, -1);
    close_object(writer);
    for (int core = first; core < first + count && !shape->without_cores; core++) {
        open_object(writer, "Core", core, core, 1, -1);
        for (int thread = 0; thread < shape->threads; thread++) {
            open_object(writer, "PU", thread * cores + core, core, 1, thread);
            close_object(writer);
        }
        close_object(writer);
    }
    if (shape->switches_per_numa > 0 && !(shape->bare_numa >> numa & 1))
        write_devices(writer, numa);
    close_object(writer);
}

void shape_load(const struct shape *shape, struct machine *machine)
{
    int per_package = shape->numa_per_package * shape->cores_per_numa;
    char path[PATH_MAX];
    struct error error;
    void *scratch = NULL;

    assert_int_equal(scratch_create(&scratch), 0);
    snprintf(path, sizeof(path), "%s/machine.xml", (char *)scratch);
    struct writer writer = { shape, fopen(path, "w") };
    assert_non_null(writer.file);
    fputs("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
          "<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n<topology version=\"2.0\">\n",
          writer.file);
    open_object(&writer, "Machine", 0, 0, shape->packages * per_package, -1);
    for (int package = 0; package < shape->packages; package++) {
        open_object(&writer, "Package", package, package * per_package, per_package, -1);
        for (int numa = 0; numa < shape->numa_per_package; numa++)
            write_numa_node(&writer, package * shape->numa_per_package + numa);
        close_object(&writer);
    }
    fputs("</object>\n</topology>\n", writer.file);
    assert_int_equal(fclose(writer.file), 0);

    int rc = machine_load_xml(machine, path, &error);
    scratch_remove(&scratch);
    if (rc < 0)
        fail_msg("%s", error.text);
}

struct shape shape_random(unsigned *seed)
{
    struct shape shape = { 0 };

    shape.packages = 1 + random_below(seed, 2);
    shape.numa_per_package = 1 + random_below(seed, 4);
    shape.cores_per_numa = 1 + random_below(seed, 7);
    shape.threads = 1 << random_below(seed, 3);
    shape.switches_per_numa = random_below(seed, 3);
    shape.gpus_per_switch = random_below(seed, 3);
    shape.nics_per_switch = random_below(seed, 3);
    shape.bare_numa = random_below(seed, 2) ? random_below(seed, 256) : 0;
    return shape;
}
