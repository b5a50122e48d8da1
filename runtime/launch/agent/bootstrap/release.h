/* The end of a launch that has succeeded: each task gets its plan, and goes on to its program. */
#pragma once

#include "plan/report.h"

int tasks_release(const struct phase_time *phases, int phase_count, struct error *error);
