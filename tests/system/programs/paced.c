/* paced [OPTION=NUMBER]... [NAME]: steps of work, which is a sleep, and an allreduce on the world,
 * which gets the NAME.
 *
 * steps, ms: how many, and how long the work takes. count: of floats.
 * slow: the rank whose work takes a tenth longer, or `percent` longer.
 * dies, hangs: the rank that kills itself, or sleeps for ever, after those steps. The others then
 * call once more, and a rank that hangs first makes the file `hangs`.
 * overlap: if 1, two prepared allreduces run at once instead. */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

static int option(char **argv, const char *name, int otherwise)
{
    for (size_t length = strlen(name); *argv; argv++)
        if (!strncmp(*argv, name, length) && (*argv)[length] == '=')
            return (int)strtol(*argv + length + 1, NULL, 10);
    return otherwise;
}

int main(int argc, char **argv)
{
    gcoll_comm *world = comm_named("world");
    int rank = gcoll_rank(world), count = option(argv, "count", 2);
    int dies = option(argv, "dies", -1), hangs = option(argv, "hangs", -1);
    int percent = 100 + (rank == option(argv, "slow", -1) ? option(argv, "percent", 10) : 0);
    int work_us = option(argv, "ms", 0) * 10 * percent;
    float *data = zeroed(2 * sizeof(float) * count), *halves[] = { data, data + count };
    gcoll_request *requests[2] = { NULL, NULL };

    if (argc > 1 && !strchr(argv[argc - 1], '='))
        OK(gcoll_comm_set_name(world, argv[argc - 1]));
    for (int i = 0; i < 2 && option(argv, "overlap", 0); i++)
        OK(gcoll_allreduce(world, halves[i], halves[i], count, GCOLL_FLOAT32, GCOLL_SUM,
                           &requests[i]));
    for (int left = option(argv, "steps", 1); left > 0; left--) {
        if (work_us)
            usleep(work_us);
        if (requests[0]) {
            OK(gcoll_start_all(requests, 2));
            OK(gcoll_wait_all(requests, 2));
        } else {
            OK(gcoll_allreduce(world, data, data, count, GCOLL_FLOAT32, GCOLL_SUM, NULL));
        }
    }
    if (rank == dies)
        raise(SIGKILL);
    if (rank == hangs) {
        fclose(fopen("hangs", "w"));
        pause();
    }
    if (dies >= 0 || hangs >= 0)
        OK(gcoll_barrier(world, NULL));
    free(data);
    return 0;
}
