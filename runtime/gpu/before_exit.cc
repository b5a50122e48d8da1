/* The module gpu-exit.so, which runs a function before all exit handlers, also those registered
 * later. C has no way to do that. C++ has: exit() first destroys the calling thread's own objects.
 * NCCL needs the C++ library anyway, and libgcoll must not. */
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

/* At most once on a thread. */
extern "C" void gcoll_before_exit(void (*handler)(int, void *), void *argument)
{
    thread_local hook own = { handler, argument };
}
