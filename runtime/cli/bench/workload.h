/* A workload is one collective at one size, to be checked and timed. `gcoll bench` and `gcoll tune`
 * share it. All ranks make the same calls, and a failure ends the process. */
#pragma once

#include "algo/algorithm.h"
#include "api/inspect.h"

/* The collectives before this one take one count for all ranks, and can be measured. */
#define OPERATIONS COLLECTIVE_ALLGATHERV

struct workload {
    gcoll_comm *comm;
    struct comm_facts facts;
    int most_ranks; /* of any communicator with this name */
    enum collective operation;
    gcoll_type type;
    size_t count; /* of one block */
    bool prepared;
    int milliseconds; /* to spend on one timing */
    char *in, *out;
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
    "  --milliseconds=N\n      To spend on one timing.\n"                                          \
    "  --json\n"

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

/* How many elements are wrong, over all ranks. */
long workload_check(struct workload *workload);

/* Microseconds per call on the slowest rank. */
double workload_time(struct workload *workload);

/* Whether this is the one process that prints. */
bool workload_leads(void);

/* Tells a waiting user where a long run is, on standard error, every few seconds. */
void workload_progress(const struct workload *workload);
