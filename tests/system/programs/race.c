/* Races with libgcoll on purpose, to show that ThreadSanitizer watches the library's own stores. */
#include <gcoll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

static gcoll_comm *world;
static atomic_bool written; /* relaxed, so that it orders the two stores and hides no race */

static void *world_clear(void *unused)
{
    world = NULL;
    atomic_store_explicit(&written, 1, memory_order_relaxed);
    return unused;
}

int main(void)
{
    pthread_t thread;

    if (pthread_create(&thread, NULL, world_clear, NULL) != 0)
        return 1;
    while (!atomic_load_explicit(&written, memory_order_relaxed))
        sched_yield();
    int result = gcoll_comm_get("world", &world);

    pthread_join(thread, NULL);
    return result != GCOLL_OK;
}
