/* One worker of a task: sums the ranks, and says what it was given. An argument is its generation,
 * which all must share. With a second, it only waits for a key of that name, unless it is "none".
 */
#include <sched.h>
#include <string.h>

#include "gate.h"
#include "gcoll_bindings.h"

static int key_await(const char *key)
{
    gcoll_store *store;
    const void *value;
    size_t bytes;
    int64_t number;

    OK(gcoll_store_open(&store));
    OK(gcoll_store_ask(store, GCOLL_STORE_WAIT, key, NULL, 0, 0));
    gate_open("asked");
    int result = gcoll_store_answer(store, -1, &value, &bytes, &number);

    fprintf(stderr, "%s\n", gcoll_last_error());
    gcoll_store_close(store);
    return result;
}

int main(int argc, char **argv)
{
    long generation = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
    const char *variables;
    gcoll_comm *world;
    cpu_set_t cpus;

    OK(gcoll_comm_get("world", &world));
    int64_t size = gcoll_size(world), sums[] = { gcoll_rank(world), generation };

    if (argc > 2)
        return strcmp(argv[2], "none") != 0 && key_await(argv[2]) < 0;
    OK(gcoll_allreduce(world, sums, sums, 2, GCOLL_INT64, GCOLL_SUM, NULL));
    CHECK(sums[0] == size * (size - 1) / 2 && sums[1] == size * generation);
    CHECK(sched_getaffinity(0, sizeof(cpus), &cpus) == 0);
    OK(gcoll_worker_bind(&variables));
    printf("RANK=%d;NODE_SIZE=%d;CPUS=%s%s;%s\n", gcoll_rank(world), gcoll_size(comm_named("node")),
           CPU_ISSET(0, &cpus) ? "0" : "", CPU_ISSET(1, &cpus) ? "1" : "", variables);
    return EXIT_SUCCESS;
}
