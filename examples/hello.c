/* The smallest gcoll program: srun --gcoll -n 4 ./hello */
#include <stdio.h>

#include <gcoll.h>

int main(void)
{
    gcoll_comm *world, *node;
    int one = 1, ranks = 0;

    if (gcoll_comm_get("world", &world) != GCOLL_OK || gcoll_comm_get("node", &node) != GCOLL_OK ||
        gcoll_allreduce(world, &one, &ranks, 1, GCOLL_INT32, GCOLL_SUM, NULL) != GCOLL_OK) {
        fprintf(stderr, "%s\n", gcoll_last_error());
        return 1;
    }
    printf("rank %d of %d, one of %d on its node\n", gcoll_rank(world), ranks, gcoll_size(node));
    return 0;
}
