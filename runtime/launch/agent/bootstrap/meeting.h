/* The agent's side of the meeting: its session with gcoll-meet, the bootstrap server beside
 * srun.
 *
 * The agent connects and says hello. In the direct exchange it sends its node info, and gets
 * either all node infos or the public key of the parent that will relay them. With PMIx the
 * meeting is a barrier before the fence, and the launch can do without it. Failures are reported
 * to gcoll-meet, which picks the one node that prints them. See meeting_record.h for the
 * records. */
#pragma once

#include "launch/agent/agent.h"

void meeting_attend(void);
void meeting_send_nodeinfo(const struct nodeinfo *nodeinfo);

/* Whether failures elsewhere will be heard of here, and whether all nodes have come. */
bool meeting_is_open(void);
bool meeting_is_complete(void);

/* Reports a failure to gcoll-meet, and calls launch_end_in_failure() soon: with `speaks` if no
 * reply comes. Returns false, and calls nothing, if it is known that none will come. */
bool meeting_report(const char *text, bool speaks, bool overdue);

/* True, with `cause` filled in, if the connection to srun's machine is still not established. */
bool meeting_explain(struct error *cause);

void meeting_leave(void);
