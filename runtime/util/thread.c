/* Starts a named thread with all signals blocked and a large stack. */
#include "util/thread.h"

#include <pthread.h>
#include <signal.h>

/* NCCL searches the topology on its caller's stack, and counts on this much. Under
 * `ulimit -s unlimited` a thread would get 2 MiB. */
enum {
    STACK_BYTES = 8 << 20
};

int thread_start(const char *name, void *(*function)(void *), void *argument)
{
    sigset_t all, before;
    pthread_attr_t attributes;
    pthread_t thread;
    size_t stack_bytes = 0;

    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &stack_bytes);
    if (stack_bytes < STACK_BYTES)
        pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = pthread_create(&thread, &attributes, function, argument);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (cause == 0) {
        pthread_setname_np(thread, name);
        pthread_detach(thread);
    }
    return cause;
}
