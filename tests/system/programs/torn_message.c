/* Rank 1 of two crashes while it copies a message into the inbox of rank 0, which prints its
 * error. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "check.h"

enum {
    BYTES = 4096
};

int main(void)
{
    gcoll_comm *world = comm_named("world");
    void *unreadable = mmap(NULL, BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(unreadable != MAP_FAILED);
    if (gcoll_rank(world) == 1) {
        /* Neither a sanitizer's handler nor a core file. */
        signal(SIGSEGV, SIG_DFL);
        prctl(PR_SET_DUMPABLE, 0);
        gcoll_send(world, unreadable, BYTES, GCOLL_UINT8, 0, 0, NULL);
        return EXIT_FAILURE;
    }
    CHECK(gcoll_barrier(world, NULL) == GCOLL_ERR_PEER);
    printf("%s\n", gcoll_last_error());
    return EXIT_SUCCESS;
}
