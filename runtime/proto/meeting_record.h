/* The protocol between the agents of a step and gcoll-meet, the bootstrap server beside srun.
 *
 * Each agent checks in with a hello, so gcoll-meet can name a node that is missing, and pick one
 * node to print a failure. In the direct exchange it also gathers the node infos. With PMIx it only
 * holds a barrier before the fence: while slurmstepd forks its tasks, it runs as the user and
 * cannot authenticate its PMIx server's connections, so a fence that reached slurmstepd then would
 * hang the step.
 *
 * The wire is keyed with the ticket, a secret that srun gave both sides, so each record ends with
 * a proof. Only a withdrawal has none: it may come from the plugin, which has no hash function. */
#pragma once

#include "proto/forwarded.h"
#include "proto/wire.h"

_Static_assert((int)TICKET_LETTERS == KEY_BYTES, "the ticket is the key");

/* The first two, and the start of their data, stay in every release. */
enum meeting_kind {
    MEETING_HELLO,  /* from an agent: a struct meeting_hello */
    MEETING_FAILED, /* to an agent: a struct meeting_failure */

    MEETING_NODEINFO, /* from an agent: its own */
    MEETING_REPORT,   /* from an agent: a struct meeting_failure, and Slurm's list of the nodes */
    MEETING_LEAVE,    /* from an agent: its tasks have started */

    MEETING_ALL_HERE,  /* to an agent, as are the rest */
    MEETING_NODEINFOS, /* every node's, end to end */
    MEETING_PARENT,    /* the public key of the node that will bring them */

    MEETING_WITHDRAWAL, /* from a task, in place of its agent's hello: a struct meeting_withdrawal
                         */
};

enum {
    MAX_HELLO_BYTES = 1024,
    MAX_NODEINFO_BYTES = 16 << 20,
    MAX_NODEINFOS_BYTES = 1 << 30,
};

struct meeting_hello {
    char release[RELEASE_BYTES];
    char node[NODE_NAME_BYTES];

    uint32_t rank; /* any of the node's; two components of a step may share a name */
    uint32_t local_count, world_size;
    uint32_t exchange; /* EXCHANGE_AUTO from a node that is about to report why it has none */
};

struct meeting_failure {
    uint8_t speaks;
    uint8_t overdue; /* so the cause may be a node that has not come */
    struct error cause;
};

struct meeting_withdrawal {
    char secret[TICKET_LETTERS];
    uint8_t has_spoken; /* the node has printed the cause */
    char cause[512];
};

/* The initial shape of the agents' tree, down which the node infos travel. Nodes are numbered in
 * the order of their lowest ranks. */
enum {
    FAN_OUT = 8
};

static inline int parent_of(int node)
{
    return node > 0 ? (node - 1) / FAN_OUT : -1;
}
