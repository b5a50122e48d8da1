/* Connection setup for a flow: NCCL's listen, connect and accept calls. Unrelated to gcoll-meet.
 *
 * Listening fills a handle with a random key, a port and the node's addresses, and NCCL carries the
 * handle to the sender. The sender connects on each rail that both nodes have, and sends a greeting
 * with the key on each link. */
#pragma once

#include "nccl_net/abi.h"

enum nccl_result net_listen(int device, void *handle, void **listener);
enum nccl_result net_close_listen(void *listener);

/* These give NULL until the flow is there, and are then called again. */
enum nccl_result net_connect(int device, void *handle, void **flow);
enum nccl_result net_accept(void *listener, void **flow);
