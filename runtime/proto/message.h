/* The protocol between the agent and the processes of its node, over an abstract Unix socket that
 * keeps message boundaries. Whatever is large travels as a descriptor of sealed memory.
 *
 * A library sends an attach request for its rank, and the reply brings the step table and the
 * shared memory. The socket then carries requests for links, the links themselves and reports of
 * failures.
 *
 * The agent attaches only a library with its own WIRE_VERSION. So that it can tell any other why,
 * `struct message` and the numbers of MESSAGE_ATTACH and MESSAGE_REFUSAL stay the same in every
 * release. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/shared.h"
#include "util/error.h"

#define AGENT_VARIABLE "GCOLL_AGENT" /* the socket's name */
#define AGENT_NAME_PREFIX "gcoll-"
#define RANK_VARIABLE "GCOLL_RANK"

enum {
    /* The version of all that libgcoll shares with the agent or with other ranks: these messages,
     * the step table, the shared memory, frames and signatures. Raise it when any changes. */
    WIRE_VERSION = 7,
    AGENT_NAME_BYTES = 40,
    MESSAGE_MAX_FDS = 4,
    /* A program that left this shortly before its task ended is taken to have ended with it. */
    EXIT_STATUS_WAIT_MS = 800,
    /* Stands for the status from wait() of a worker that is missing. */
    STATUS_NEVER_STARTED = 1 << 16,
};

enum message_kind {
    /* Between the library and the agent. */
    MESSAGE_REFUSAL = 1, /* code, text; to an attached rank, why the agent is about to die */
    MESSAGE_ATTACH, /* rank; code: enum attach_flags; rail, text: a launcher's workers and marker */
    /* descriptors: the table, the memory, the heap, perhaps the profile pages; text: warnings */
    MESSAGE_ATTACH_REPLY,
    MESSAGE_LINK_WANTED, /* rank; rail: the lane's; code: an enum link_need */
    MESSAGE_LINK, /* rank, rail, a descriptor; comm: its serial; code: whether it is displaced */
    MESSAGE_LINK_TAKEN,  /* rank, rail and comm, as given; code: the stream's backlog */
    MESSAGE_LINK_ENDED,  /* rank: it is gone, and the links given so far hold all that it sent */
    MESSAGE_LINK_FAILED, /* rank, text */
    /* comm, code, text. To the agent, the text begins with a range that includes all members. */
    MESSAGE_COMM_FAILED,
    /* comm: bit i is the rank at `rank + i` in table_order(); code: their status, from wait() */
    MESSAGE_RANKS_FAILED,
    MESSAGE_NODE_LOST,   /* rank: any of its ranks; code: 1 if it may have finished; text */
    MESSAGE_UNREACHABLE, /* rank: the transport has given it up */
    /* In the next four, `comm` is the agreement's ID, and ranks are those of the communicator. */
    MESSAGE_SHRINK,         /* rank: the caller; one descriptor: each member's world rank */
    MESSAGE_SHRINK_OVERDUE, /* the caller will wait no longer */
    MESSAGE_LEFT_OUT,       /* rank: the first; text: 'a' plus four bits, for each four ranks */
    MESSAGE_SHRUNK,         /* code, text: the end, after all MESSAGE_LEFT_OUT */
    MESSAGE_STRAGGLERS, /* comm; code: the request's `place` (core/request.h); text: the members */
    MESSAGE_STRAGGLER,  /* comm and code, as asked; rank; text: what it does instead */
    MESSAGE_WARNING,    /* text, for the rank to print */
    MESSAGE_JOURNAL,    /* one descriptor: see proto/journal.h */
    MESSAGE_RELAY,      /* `code` bytes of text, of any value; either way: see proto/relay.h */
    MESSAGE_STORE,      /* one descriptor: the agent's end of a connection; see proto/store.h */

    /* Between the launch programs and the agent, which are always of one build. */
    MESSAGE_TASK_HELLO = 100, /* a struct task_hello and the task's environment */
    MESSAGE_TASK_JOIN_PMIX,   /* code: 1 if PMIx has no files in the task's home */
    MESSAGE_TASK_EXCHANGED,   /* the task has left PMIx */
    MESSAGE_TASK_PLAN,        /* a struct task_plan and its variables; text for standard error */
    MESSAGE_NODEINFO,         /* this node's */
    MESSAGE_NODEINFOS,        /* every node's, end to end */
    MESSAGE_LAUNCH_FAILED,    /* text; from the agent, empty if another task prints it */

    /* From `gcoll check`, and back with a descriptor: see launch/agent/bootstrap/networks.h. */
    MESSAGE_NETWORKS = 140,

    /* From `gcoll status`, and back with a descriptor: see proto/snapshot.h. */
    MESSAGE_SNAPSHOT = 150,
};

/* What a worker's environment says of its launcher. */
enum attach_flags {
    ATTACH_COUNTED = 1 << 0,   /* it has started as many workers as were declared */
    ATTACH_RESTARTED = 1 << 1, /* it starts them all again after a failure */
};

enum link_need {
    LINK_UNNEEDED,
    LINK_TO_WATCH, /* only so as to learn when the peer ends */
    LINK_TO_SEND
};

struct message {
    uint16_t version, kind;
    int32_t code;
    uint32_t rank, rail;
    uint64_t comm;
    char text[ERROR_TEXT_BYTES];
};

_Static_assert(offsetof(struct message, text) == 24, "the agent's protocol changed");

struct descriptors {
    int count;
    int fds[MESSAGE_MAX_FDS];
    bool truncated; /* this process is at its descriptor limit */
};

/* These return -1 and set errno. */

/* Listens under a fresh random name. */
int agent_socket_listen(char name[AGENT_NAME_BYTES]);
int agent_socket_connect(const char *name);
/* With 0 seconds, neither this nor the socket ever blocks. */
int agent_socket_connect_within(const char *name, int seconds);

/* Never blocks, and raises no signal. */
int message_send(int socket, struct message *message, const int *fds, int fd_count);

/* The same, but it waits while the user has more descriptors in flight than a process may open,
 * which Linux refuses. That happens when many tasks start under a low limit. */
int message_hand_over(int socket, struct message *message, const int *fds, int fd_count);

/* Returns 1 for a message and 0 at the end; ETIMEDOUT if none came in time. Without `descriptors`,
 * any that came are closed. */
int message_receive(int socket, struct message *message, struct descriptors *descriptors,
                    int timeout_ms);

void descriptors_close(struct descriptors *descriptors);

/* Words how a rank's task has failed. `status` is as from wait(). */
void rank_failure_describe(uint32_t rank, const char *node, int status, struct error *text);

/* Lifts the soft limit on descriptors to the hard one. False if it was there already. */
bool descriptor_limit_raise(void);
