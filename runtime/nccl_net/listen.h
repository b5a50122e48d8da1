/* NCCL's calls for the receiving end of a flow, and the answers to the sender's dials.
 *
 * NCCL holds a listener for every peer and NCCL channel at once, and a port for each would use up a
 * site's range. So a process's listeners share one port, and the key says which one a link is for.
 * A key stays valid, and the port open, until both the listener and its flow are closed. */
#pragma once

#include "nccl_net/abi.h"

enum nccl_result net_listen(int device, void *handle, void **listener);
enum nccl_result net_close_listen(void *listener);

/* Gives NULL until the first link is open, and is then called again. A listener has one flow. */
enum nccl_result net_accept(void *listener, void **flow);
enum nccl_result net_close_receive(void *flow);
