/* What the module gpu-exit.so exports. It runs a function before all exit handlers, also those
 * registered later. C has no way to do that. C++ has: exit() first destroys the calling thread's
 * own objects. NCCL needs the C++ library anyway, and libgcoll must not. */
#pragma once

#include "util/module.h"

struct before_exit {
    char release[MODULE_RELEASE_BYTES];
    /* At most once on a thread. */
    void (*call)(void (*handler)(int status, void *argument), void *argument);
};
