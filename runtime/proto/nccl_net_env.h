/* The environment variables by which the agent tells the NCCL network plugin its node's rails and
 * ports. The plugin never talks to the agent, so the program alone attaches as the rank. */
#pragma once

#define NET_NAME "gcoll"

/* RAIL/INTERFACE/ADDRESS/TIED/MBPS/TIMEOUT for each, with commas between. RAIL is the same number
 * on all nodes, TIED is 1 if sockets must be bound to the interface, and TIMEOUT is the peer
 * timeout in milliseconds. */
#define NET_RAILS_VARIABLE "GCOLL_TASK_NCCL_RAILS"

/* LOW-HIGH, the site's range of ports. Unset if there is none. */
#define NET_PORTS_VARIABLE "GCOLL_TASK_NCCL_PORTS"
