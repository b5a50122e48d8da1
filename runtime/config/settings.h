/* gcoll's settings, each described by one row of `setting_table`. A setting NAME is the flag
 * --gcoll-NAME, the variable GCOLL_NAME, and the key NAME in plugstack.conf and
 * gcoll.conf. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/mesh.h"
#include "util/text.h"

enum bind_mode {
    BIND_AUTO, /* all of the step's cores, in disjoint and balanced shares, nearest first */
    BIND_NONE, /* each task keeps its starting CPUs */
    BIND_NUMA, /* as CORES, widened to the step's CPUs of each task's NUMA nodes */
    BIND_CORES /* disjoint cores of the nearest NUMA nodes only, even if others stay idle */
};
enum report_mode {
    REPORT_OFF,
    REPORT_TABLE,
    REPORT_JSON
};
enum progress_mode {
    PROGRESS_OFF,
    PROGRESS_THREAD
};

enum exchange_mode {
    EXCHANGE_AUTO,
    EXCHANGE_PMIX,
    EXCHANGE_DIRECT
};
enum transport_kind {
    TRANSPORT_AUTO,
    TRANSPORT_TCP,
    TRANSPORT_VERBS,
    TRANSPORT_OFI
};

struct transport_setting {
    int kind;
    char provider[PROVIDER_NAME_BYTES]; /* of libfabric; empty for any */
};

enum {
    EXPORT_STANDARD = 1 << 0,
    EXPORT_NCCL_IB_HCA = 1 << 1,
    EXPORT_UCX_NET_DEVICES = 1 << 2,
    EXPORT_FI_TCP_IFACE = 1 << 3,
    EXPORT_OMP_NUM_THREADS = 1 << 4,
};

enum {
    WORKERS_PER_GPU = -1,
    SETTING_AUTO = -1,
    SETTING_TEXT_BYTES = 1024,
    SETTING_VARIABLE_BYTES = 64
};

struct settings {
    struct mesh mesh;
    int bind, report, progress, exchange, nccl_net, log;
    int workers; /* in each task: a number, 0 for none, or WORKERS_PER_GPU */
    unsigned exports;
    unsigned mpi; /* the selection of proto/mpi_env.h, or 0 */
    uint32_t timeout_ms, peer_timeout_ms, collective_timeout_ms;
    struct transport_setting transport;
    int traffic_class, service_level, partition_key; /* or SETTING_AUTO */
    char nccl_prebuild[SETTING_TEXT_BYTES];
    char rails[SETTING_TEXT_BYTES];
    bool rails_are_the_sites; /* from gcoll.conf or plugstack.conf */
    char algorithm[SETTING_TEXT_BYTES];
    char tuning[SETTING_TEXT_BYTES];
    char profile[SETTING_TEXT_BYTES]; /* a file, PROFILE_TO_STDERR, or empty */
    char trace[SETTING_TEXT_BYTES];   /* a file, or empty */
};

struct setting {
    const char *name;
    int (*parse)(const struct setting *setting, const char *text, void *field, struct error *error);
    size_t offset;
    const char *initial;
    const char *values; /* shown in the help; for a choice, also the words that it accepts */
    const char *help;
    enum {
        FLAG = 1,
        FLAG_OPTIONAL_VALUE
    } flag; /* as getopt's has_arg */
};

enum {
    SETTING_COUNT = 23
};

extern const struct setting setting_table[SETTING_COUNT];

void settings_init(struct settings *settings);

/* Finds a setting by name, in any letter case and with '_' for '-'. NULL if there is none. */
const struct setting *setting_find(struct word name);

/* `origin` is how the user wrote the setting's name, for the error. */
int setting_apply(struct settings *settings, const struct setting *setting, const char *origin,
                  const char *text, struct error *error);

void setting_variable(const struct setting *setting, const char *prefix,
                      char name[SETTING_VARIABLE_BYTES]);

/* Applies the variables that begin with `prefix`. An empty one counts as unset. */
int settings_read_environment(struct settings *settings, const char *prefix, struct error *error);

/* Parses on and off, and also yes, no, true, false, 1 and 0. */
int switch_parse(const char *text, bool *on, struct error *error);
