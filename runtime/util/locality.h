/* Where in its node a rank runs. */
#pragma once

#include <stdint.h>

/* Each counts from 1, and is 0 if the rank's CPUs are not all within one. */
struct locality {
    uint16_t socket, numa, cache;
};
