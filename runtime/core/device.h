/* How a GPU plugs into the engine. A request on device buffers has no executors. The device runs
 * it as a job, which every wait polls, and ends it with request_cancel(). */
#pragma once

#include "core/request.h"

struct device {
    const struct device_ops *ops;
    int jobs; /* that have started and not ended */
};

struct device_ops {
    /* After request_begin(). May release the lock meanwhile. */
    void (*start)(struct gcoll_request *request);
    /* True if the started request completes on its stream with no wait. The device then owns the
     * request. */
    bool (*detach)(struct gcoll_request *request);
    /* For a request that has failed and still has its job: lets go of its buffers. */
    void (*clear)(struct gcoll_request *request);
    /* Advances all jobs. True if anything moved. */
    bool (*poll)(struct device *device);
    /* Whether the communicator's stream is being captured into a graph. */
    bool (*is_captured)(const struct gcoll_comm *comm);
    /* Frees the `gpu` of a communicator that is being freed. */
    void (*release)(struct gcoll_comm *comm);
};
