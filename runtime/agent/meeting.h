/* The agent's side of the roll call that step/roll_call.h describes. */
#pragma once

/* Calls back once all of the step's tasks have been forked, or that cannot be known. */
void meeting_attend(void (*over)(void));
