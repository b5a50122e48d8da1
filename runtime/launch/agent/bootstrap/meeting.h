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

/* Calls launch_end_in_failure() soon, with `speaks` if the meeting does not answer. False if it is
 * known that it will not. */
bool meeting_report(const char *text, bool speaks, bool overdue);

/* Says that srun's machine has not been reached, if that is so. */
bool meeting_explain(struct error *cause);

void meeting_leave(void);
