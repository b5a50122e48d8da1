/* The agent's side of the meeting: its session with gcoll-meet, the bootstrap server beside
 * srun.
 *
 * The agent connects and says hello. In the direct exchange it sends its node info, and gets
 * either all node infos or the public key of the parent that will bring them. With PMIx the
 * meeting is a barrier before the fence, and the launch can do without it. Failures are reported
 * to gcoll-meet, which picks the one node that prints them. See meeting_record.h for the
 * records. */
#pragma once

#include "launch/agent/step.h"
#include "proto/meeting_record.h"
#include "util/socket.h"

struct meeting {
    const struct step *step;
    const struct meeting_handler *handler;
    const char *host;
    union socket_address address;
    uint8_t ticket[TICKET_LETTERS];
    struct wire wire;
    bool open, heard, leaving;
    bool complete; /* all nodes have come */
    int redials;
    const struct nodeinfo *nodeinfo;
    struct meeting_failure failure; /* this node's, while it waits for gcoll-meet's reply */
    struct timer connecting, reply;
};

/* The data lasts until the callback returns. */
struct meeting_handler {
    /* All nodes have come; or, with a `problem`, gcoll-meet is out of reach from now on. */
    void (*settled)(struct meeting *meeting, const char *problem);
    void (*nodeinfos)(struct meeting *meeting, const void *nodeinfos, size_t size);
    void (*parent)(struct meeting *meeting, const uint8_t *public_key);
    /* The launch has failed. `speaks` says whether this node prints the error. */
    void (*failed)(struct meeting *meeting, const char *text, bool speaks);
};

/* A zeroed meeting, as in a step of one node, is one that is not open. */
void meeting_join(struct meeting *meeting, const struct step *step,
                  const struct meeting_handler *handler);
void meeting_send_nodeinfo(struct meeting *meeting, const struct nodeinfo *nodeinfo);

/* Whether failures elsewhere will be heard of here. */
static inline bool meeting_is_open(const struct meeting *meeting)
{
    return meeting->open && !meeting->leaving;
}

/* Reports a failure to gcoll-meet, and calls `failed` soon: with `speaks` if no reply comes.
 * Returns false, and calls nothing, if it is known that none will come. */
bool meeting_report(struct meeting *meeting, const char *text, bool speaks, bool overdue);

/* True, with `cause` filled in, if the connection to srun's machine is still not established. */
bool meeting_explain(const struct meeting *meeting, struct error *cause);

void meeting_leave(struct meeting *meeting);
