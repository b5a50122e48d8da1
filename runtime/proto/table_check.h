/* Validates a step table, so that its readers can then index it without checks. */
#pragma once

#include "proto/table.h"

/* Whether `rank` can use a table of this version that lies in `size` bytes: every offset, index and
 * text stays inside, and it has a rail to every other node. */
bool table_is_sound(const struct step_table *table, size_t size, uint32_t rank);

/* The part of that check whose time does not grow with the step. It is enough for a rank, because
 * its agent has checked the whole table before sealing it. */
bool table_serves(const struct step_table *table, size_t size, uint32_t rank);
