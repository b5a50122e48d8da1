/* The agent's side of the meeting beside srun; see meeting_record.h. With PMIx, the launch can do
 * without it. */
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
