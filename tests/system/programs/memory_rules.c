/* The rules of gcoll_alloc() and gcoll_free(), on two ranks. */
#include <stdint.h>
#include <sys/wait.h>

#include "memory.h"
#include "scenario.h"

enum {
    BYTES = 256 << 10
};

static void refusal_check(int result, int code, const char *words)
{
    CHECK(result == code && strstr(gcoll_last_error(), words));
}

static void use_check(gcoll_comm *world, char *memory)
{
    memset(memory, 1, BYTES);
    OK(gcoll_allreduce(world, memory, memory, BYTES, GCOLL_INT8, GCOLL_SUM, NULL));
    CHECK(holds_only(memory, BYTES, 2));
}

static void bad_pointers(gcoll_comm *world, int rank)
{
    char *memory = allocated(BYTES), *empty = allocated(0), *plain = zeroed(BYTES);
    void *foreign[] = { plain, &rank, memory + 1, memory + BYTES / 2, world, (void *)UINTPTR_MAX };
    void *result = plain;

    memset(memory, 1, BYTES);
    for (size_t i = 0; i < sizeof(foreign) / sizeof(foreign[0]); i++)
        refusal_check(gcoll_free(foreign[i]), GCOLL_ERR_ARGUMENT, "is not what gcoll_alloc gave");
    refusal_check(gcoll_alloc(1, NULL), GCOLL_ERR_ARGUMENT, "NULL");
    refusal_check(gcoll_alloc(SIZE_MAX, &result), GCOLL_ERR_SYSTEM, "no room");
    CHECK(result == plain && empty && holds_only(memory, BYTES, 1));
    OK(gcoll_free(NULL));
    OK(gcoll_free(empty));
    refusal_check(gcoll_free(empty), GCOLL_ERR_ARGUMENT, "freed already");
    use_check(world, memory);
    OK(gcoll_free(memory));
    free(plain);
}

/* Rank 1 starts late, so the request is first running, and then perhaps ended but not awaited. */
static void busy_check(gcoll_comm *world, gcoll_request *request, void *in, void *out)
{
    if (gcoll_rank(world) == 1)
        OK(gcoll_recv(world, NULL, 0, GCOLL_INT8, 0, 0, NULL));
    OK(gcoll_start(request));
    refusal_check(gcoll_free(in), GCOLL_ERR_STATE, "on 'world' uses this memory");
    if (gcoll_rank(world) == 0)
        OK(gcoll_send(world, NULL, 0, GCOLL_INT8, 1, 0, NULL));
    sum_check(world, 1);
    refusal_check(gcoll_free(out), GCOLL_ERR_STATE, "on 'world' uses this memory");
    OK(gcoll_free(allocated(1)));
    OK(gcoll_wait(request));
    OK(gcoll_request_free(request));
}

static void active_requests(gcoll_comm *world, int rank)
{
    char *one = allocated(BYTES), *other = allocated(BYTES), own = 5;
    char *low = one < other ? one : other, *high = one < other ? other : one;
    gcoll_request *request;

    memset(low, 1, BYTES);
    OK(gcoll_allreduce(world, low, high, BYTES, GCOLL_INT8, GCOLL_SUM, &request));
    busy_check(world, request, low, high);
    CHECK(holds_only(high, BYTES, 2));
    OK(gcoll_broadcast(world, low + 9, 1, GCOLL_INT8, 0, &request));
    busy_check(world, request, low, low);
    /* An offset may lead from one allocation to another. */
    OK(gcoll_allgatherv(world, &own, low, (size_t[]){ 1, 1 },
                        (size_t[]){ 0, (uintptr_t)high - (uintptr_t)low }, GCOLL_INT8, &request));
    busy_check(world, request, low, high);
    CHECK(*low == own && *high == own);
    OK(gcoll_send(world, low, BYTES, GCOLL_INT8, !rank, 0, &request));
    OK(gcoll_free(low));
    OK(gcoll_free(high));
    OK(gcoll_request_free(request));
}

static void forked_child(gcoll_comm *world, int rank)
{
    char *memory = allocated(BYTES);
    void *more;
    int status;

    use_check(world, memory);
    pid_t child = fork();

    if (child == 0) {
        refusal_check(gcoll_free(memory), GCOLL_ERR_CLAIMED, "forked child");
        refusal_check(gcoll_alloc(1, &more), GCOLL_ERR_CLAIMED, "forked child");
        CHECK(holds_only(memory, BYTES, 2));
        memset(memory, 3 + rank, BYTES);
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK(holds_only(memory, BYTES, 3 + rank));
    use_check(world, memory);
    OK(gcoll_free(memory));
}

/* Under a limit of less than a gigabyte. */
static void limited(gcoll_comm *world, int rank)
{
    void *memory = NULL;

    (void)rank;
    refusal_check(gcoll_alloc(1 << 30, &memory), GCOLL_ERR_SYSTEM, "`ulimit -v` and `ulimit -f`");
    use_check(world, allocated(BYTES));
}

/* Leaves its memory for the task's next program not to find. */
static void untidy(gcoll_comm *world, int rank)
{
    char *memory = allocated(BYTES);

    (void)rank;
    CHECK(holds_only(memory, BYTES, 0));
    use_check(world, memory);
}

/* One rank's call is long enough to go straight to the peer's buffer, and the other's is not. */
static void different_counts(gcoll_comm *world, int rank)
{
    char *memory = allocated(BYTES);

    memset(memory, 1, BYTES);
    refusal_check(
        gcoll_allreduce(world, memory, memory, rank ? BYTES : 8192, GCOLL_INT8, GCOLL_SUM, NULL),
        GCOLL_ERR_MISMATCH, "ranks disagree");
    CHECK(holds_only(memory, BYTES, 1));
    OK(gcoll_free(memory));
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        { "bad-pointers", bad_pointers },
        { "active-requests", active_requests },
        { "forked-child", forked_child },
        { "limited", limited },
        { "untidy", untidy },
        { "different-counts", different_counts },
        { NULL, NULL },
    };

    /* These need no communicator. */
    refusal_check(gcoll_free(&argc), GCOLL_ERR_ARGUMENT, "is not what gcoll_alloc gave");
    OK(gcoll_free(allocated(1)));
    return scenario_play(scenarios, argv[1]);
}
