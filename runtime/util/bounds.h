/* The upper limits on steps and names that gcoll accepts. docs/limits.md states them for users. */
#pragma once

enum {
    MAX_NODES = 65536,
    MAX_RANKS = 1 << 21,
    MAX_LOCAL_TASKS = 4096,
    MAX_CPUS = 8192,
    MAX_RAILS = 64, /* a set of rails is one 64-bit word */
    MAX_PORTS = 255,
    MAX_MESH_AXES = 8,
    MAX_TUNING_RULES = 1024,
    AXIS_NAME_BYTES = 32,
    NODE_NAME_BYTES = 64,
    PROVIDER_NAME_BYTES = 64,
    ALGORITHM_NAME_BYTES = 32,
};
