/* The gcoll programs that run as the node's ranks. A program is a process that has attached to the
 * agent as a rank; the attach reply gives it the step table and shared memory. A rank
 * may run several programs, one after another. The nth programs of all ranks form an epoch, which
 * has its own shared memory on each node. */
#pragma once

#include "launch/agent/client.h"
#include "launch/agent/ranks/agreement.h"
#include "launch/agent/ranks/link.h"
#include "launch/agent/ranks/notice.h"
#include "launch/agent/ranks/relay.h"
#include "launch/agent/ranks/workers.h"

struct programs {
    const struct step *step;
    struct tasks *tasks;
    struct tree *tree;
    struct links *links;
    struct relay *relay;
    LIST_HEAD(, epoch) epochs;
    int ring_fd;    /* rings the ranks' doorbells */
    int profile_fd; /* of the ranks' profile pages; 0 if the step has none */
    bool fell_back; /* a rank of an epoch that has ended took TCP in place of the fabric */
    struct notices notices;
    struct agreements agreements;
    struct workers workers;
};

/* The caller has set the fields up to the relay. */
void programs_init(struct programs *programs);

/* Creates the socket for rings, and the shared memory for the first epoch. Returns -1 with errno.
 */
int programs_prepare(struct programs *programs);

/* Answers an attach request. A refusal closes the client. */
void program_attach(struct programs *programs, struct client *client,
                    const struct message *request);

/* The status page of the rank's program in that epoch. NULL before the epoch, and once all its
 * programs on this node have ended. */
const struct activity *program_activity(const struct programs *programs, const struct rank *rank,
                                        uint32_t epoch);

/* Adds what the running epochs have sent over a fabric. That of ended ones is in the port states.
 * Returns whether any rank has taken TCP instead. */
bool programs_add_use(const struct programs *programs, struct port_use by_rail[MAX_RAILS]);

/* Makes the zeroed profile pages that each program is given. Returns NULL with errno. */
void *programs_add_profile(struct programs *programs, size_t page_bytes);

void program_take_message(struct programs *programs, struct rank *rank,
                          const struct message *message, int fd);
void program_closed(struct programs *programs, struct rank *rank);

void programs_task_exited(struct programs *programs, struct task *task, int status);

/* The task parent has gone, so every task has. */
void programs_end(struct programs *programs);
