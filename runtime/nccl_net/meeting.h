/* How a flow comes about. The listener's handle holds a random key, a port and its addresses. The
 * sender dials each rail that both have, and greets with the key. */
#pragma once

#include "nccl_net/abi.h"

enum nccl_result net_listen(int device, void *handle, void **listener);
enum nccl_result net_close_listen(void *listener);

/* These give NULL until the flow is there, and are then called again. */
enum nccl_result net_connect(int device, void *handle, void **flow);
enum nccl_result net_accept(void *listener, void **flow);
