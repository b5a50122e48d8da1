/* Warns of what several NICs in one subnet cost on this node, where gcoll cannot mend it. */
#pragma once

#include "topo/ports.h"

/* Appends whole lines. */
void subnets_check(const struct port_list *list, const char *node, struct error *warnings);
