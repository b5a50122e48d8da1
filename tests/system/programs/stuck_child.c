/* Preloaded into srun: its first child stops for ever, as at a lock that another thread held. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static int forks;

static void fork_count(void)
{
    forks++;
}

static void child_stop(void)
{
    while (forks == 1)
        pause();
}

__attribute__((constructor)) static void install(void)
{
    unsetenv("LD_PRELOAD");
    pthread_atfork(fork_count, NULL, child_stop);
}
