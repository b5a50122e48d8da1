/* Generated machines, scratch trees and checks that the placement tests share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "placement/placement.h"

/* Thread t of core c is CPU t * cores + c, as Linux numbers them on x86. */
struct shape {
    int packages;
    int numa_per_package;
    int cores_per_numa;
    int threads;
    int switches_per_numa; /* all of a NUMA node's are below one host bridge */
    int gpus_per_switch;
    int nics_per_switch;
    uint64_t bare_numa; /* a bit per NUMA node that has no devices */
    bool without_cores; /* as in files saved for their I/O alone */
};

void shape_load(const struct shape *shape, struct machine *machine);
struct shape shape_random(unsigned *seed);
int random_below(unsigned *seed, int limit);

/* A cmocka setup and teardown; the state is the path of an empty directory. */
int scratch_create(void **state);
int scratch_remove(void **state);

/* Creates the directories on the way too. */
void scratch_write(const char *root, const char *path, const char *text);

/* Valid until several more calls have been made. */
hwloc_bitmap_t bits(const char *list);
const char *listed(hwloc_const_bitmap_t bitmap);

uint64_t all_gpus(const struct machine *machine);

/* Places tasks that all see `gpus`, and checks what must hold for any machine. */
struct placement place_checked(const struct machine *machine, hwloc_const_cpuset_t step_cpus,
                               enum bind_mode mode, int task_count, uint64_t gpus);

/* Per task, a bit per index into machine->nics, of the likely rails. The caller frees it. */
uint64_t *share_likely_rails(const struct machine *machine, const struct placement *placement);
