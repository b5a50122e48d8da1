/* Calls a handler from the destructor of a thread-local object. */
#include "gpu/before_exit.h"

namespace {

struct hook {
    void (*handler)(int, void *);
    void *argument;

    ~hook()
    {
        handler(0, argument);
    }
};

}

static void hook_set(void (*handler)(int, void *), void *argument)
{
    thread_local hook own = { handler, argument };
}

extern "C" const before_exit gcoll_before_exit = { PACKAGE_VERSION, hook_set };
