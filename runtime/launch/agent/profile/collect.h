/* Brings the nodes' reports together when a step ends, and writes the profile, the trace and the
 * text for slurmd's log.
 *
 * The agent on rank 0's node is the collector. Each other agent dials it when the node's tasks have
 * ended, and hands over one report. In a step with a profile it first reads the collector's clock,
 * and has done so at the launch too.
 *
 * srun hears of a node's last exit only when its agent has ended, so the collector cannot always
 * wait for the other nodes. It then publishes EVENT_REPORTS_WANTED, and they report what they have
 * so far. It does so
 * - without a profile, as soon as its own tasks have ended;
 * - with one, a moment after they have ended if one has failed, and otherwise after some minutes;
 * - at any rank's failure, if Slurm is about to kill the step for it. The task parents hold the
 * news back until EVENT_PROFILE_WRITTEN. A step without a profile whose ranks never attach sends
 * nothing. */
#pragma once

#include <jansson.h>
#include <sys/queue.h>

#include "launch/agent/profile/node_report.h"
#include "launch/agent/ranks/program.h"

struct profile {
    const struct step *step;
    struct programs *programs;
    struct port_states *ports;
    struct pages pages;
    struct clock_reading clock[2];
    struct error outcome; /* of the launch; empty until that has succeeded */
    enum profile_stage {
        PROFILE_RECORDS,
        PROFILE_AWAITS_ENDS,     /* of the other nodes; only the collector */
        PROFILE_AWAITS_HANDOVER, /* of all reports, or elsewhere of this node's */
        PROFILE_WRITES,
        PROFILE_DONE
    } stage;
    struct timer timer;
    int64_t stage_ends_ms;

    /* On the collector. */
    struct node_report **reports;  /* by node */
    int accounted;                 /* the nodes before this one have reported or gone */
    LIST_HEAD(, visitor) visitors; /* some may still be connected when the agent ends */
    json_t *network;
    _Atomic bool is_written; /* by the writer's thread */

    /* Elsewhere: the connection to the collector. */
    bool is_visiting, has_reported;
    struct wire wire;
    int pings;
    struct clock_reading best;
};

void profile_init(struct profile *profile, struct programs *programs, struct port_states *ports);

/* The launch has succeeded, and no program has attached yet. */
void profile_begin(struct profile *profile, const char *outcome);

/* Takes any event. */
void profile_take_event(struct profile *profile, const struct event *event);

void profile_program_closed(struct profile *profile, const struct rank *rank);

/* The node's tasks have ended. The agent should stay until profile_is_done(). */
void profile_finish(struct profile *profile, bool task_failed);
bool profile_is_done(const struct profile *profile);
