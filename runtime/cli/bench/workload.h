/* A workload is one collective at one size, to be checked and timed. `gcoll bench` and `gcoll tune`
 * share it. All ranks make the same calls, and a failure ends the process. */
#pragma once

#include "algo/algorithm.h"
#include "api/inspect.h"
#include "cli/bench/spread.h"

/* The operations are the collectives, and then one in which each rank sends to the next and
 * receives from the one before. */
#define SENDRECV COLLECTIVE_SEND
#define OPERATIONS (SENDRECV + 1)
#define ALL_OPERATIONS ((1U << OPERATIONS) - 1)

enum {
    MAX_TURNS = 16 /* algorithms that are timed together */
};

struct workload {
    gcoll_comm *comm;
    struct comm_facts facts;
    int most_ranks; /* of any communicator with this name */
    enum collective operation;
    gcoll_type type;
    size_t count; /* of one block; the mean, where they differ */
    bool prepared;
    int milliseconds; /* to spend on one timing */
    char *in, *out;
    bool uses_alloc; /* the two above are from gcoll_alloc */
    /* For allgatherv and alltoallv, with an entry for each rank. */
    size_t *in_counts, *in_offsets, *out_counts, *out_offsets;
    /* With --device, the calls use these, and the two above are their pinned copies. */
    bool on_device;
    const struct gpu *gpu;
    void *device_in, *device_out, *stream;
};

/* The options that both commands take. */
struct sweep {
    const char *comm_name;
    unsigned operations; /* a bit each */
    size_t min_bytes, max_bytes;
    int factor;
    bool json;
};

#define SWEEP_OPTIONS                                                                              \
    { "collective", required_argument, NULL, 'c' }, { "min", required_argument, NULL, 'b' },       \
        { "max", required_argument, NULL, 'e' }, { "factor", required_argument, NULL, 'f' },       \
        { "type", required_argument, NULL, 'd' }, { "comm", required_argument, NULL, 'C' },        \
        { "milliseconds", required_argument, NULL, 'm' },                                          \
        { "memory", required_argument, NULL, 'M' },                                                \
    {                                                                                              \
        "json", no_argument, NULL, 'j'                                                             \
    }

#define SWEEP_LETTERS "c:b:e:f:d:"

#define SWEEP_USAGE                                                                                \
    "  -c, --collective=NAME,...|all\n"                                                            \
    "  -b, --min=BYTES\n"                                                                          \
    "  -e, --max=BYTES\n      Of the largest buffer; K, M and G are powers of 1024.\n"             \
    "  -f, --factor=N\n      From one size to the next.\n"                                         \
    "  -d, --type=TYPE\n      float32 by default.\n"                                               \
    "  --comm=NAME\n      world by default.\n"                                                     \
    "  --memory=malloc|alloc\n      With alloc, the buffers come from gcoll_alloc.\n"              \
    "  --milliseconds=N\n      To spend on one timing.\n"                                          \
    "  --json\n"

const char *operation_name(enum collective operation);

/* Stores the names of the operation's algorithms, fewer than MAX_TURNS, and returns their number.
 */
int algorithms_list(enum collective operation, const char **names);

/* False if the option is not one of SWEEP_OPTIONS. */
bool sweep_option(struct sweep *sweep, struct workload *workload, int option, const char *text);

/* Fetches the communicator and allocates the buffers. */
void workload_open(struct workload *workload, const struct sweep *sweep);
void workload_close(struct workload *workload);

/* Goes to the next operation and size; `*bytes` begins at 0. False after the last. */
bool workload_next(struct workload *workload, const struct sweep *sweep, size_t *bytes);

/* The size of the largest buffer. */
size_t workload_bytes(const struct workload *workload);

/* Overrides the algorithm, or with NULL restores the automatic choice. Returns the name of the
 * algorithm that will run. */
const char *workload_use(struct workload *workload, const char *algorithm);

/* Writes the input for this operation and size. It must precede checking and timing. */
void workload_fill(struct workload *workload);

/* How many elements are wrong, over all ranks. */
long workload_check(struct workload *workload);

/* Times each of `count` overrides on the slowest rank. They take turns, batch by batch, so that a
 * change in the machine's speed falls on all alike. */
void workload_time(struct workload *workload, const char *const *overrides, int count,
                   struct timing *timings);

/* Whether this is the one process that prints. */
bool workload_leads(void);

/* Tells a waiting user where a long run is, on standard error, every few seconds. */
void workload_progress(const struct workload *workload);
