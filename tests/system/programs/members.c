/* members NAME...: prints "RANK NAME MEMBER..." for each communicator, as an allgather finds it. */
#include "check.h"

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        gcoll_comm *comm;

        if (gcoll_comm_get(argv[i], &comm) != GCOLL_OK) {
            fprintf(stderr, "%s\n", gcoll_last_error());
            return EXIT_FAILURE;
        }
        int rank = gcoll_rank(comm_named("world"));
        int *members = zeroed(gcoll_size(comm) * sizeof(int));

        OK(gcoll_allgather(comm, &rank, members, 1, GCOLL_INT32, NULL));
        CHECK(members[gcoll_rank(comm)] == rank && comm_named(argv[i]) == comm);
        printf("%d %s", rank, argv[i]);
        for (int member = 0; member < gcoll_size(comm); member++) {
            CHECK(members[member] == gcoll_world_rank(comm, member));
            printf(" %d", members[member]);
        }
        printf("\n");
        free(members);
    }
    return EXIT_SUCCESS;
}
