/* NCCL's calls for the sending end of a flow. Unrelated to gcoll-meet. */
#pragma once

#include "nccl_net/abi.h"

/* Gives NULL until the first link is open, and is then called again. The other links follow. */
enum nccl_result net_connect(int device, void *handle, void **flow);

enum nccl_result net_send(void *flow, void *data, int size, void **request);
enum nccl_result net_close_send(void *flow);
