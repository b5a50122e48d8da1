/* Rank 1, the visitor, is held up in the middle of reading or writing the buffers of rank 0, their
 * owner. Meanwhile one of the two meets its fate.
 *
 * Usage: memory_faults WAY FATE, in an empty directory. A rank that survives prints its error. */
#include <signal.h>
#include <sys/mman.h>

#include "gate.h"
#include "memory.h"

enum {
    OWNER,
    VISITOR,
    /* The kernel is not asked for every message. */
    MAX_CALLS = 200,
    OVERWRITTEN = 0xee,
};

static const char *way, *fate;
static gcoll_comm *world;
static size_t bytes;
static char *in, *out, *trap;
static pid_t owner_pid;
static volatile sig_atomic_t was_held;

static bool is(const char *word, const char *other)
{
    return strcmp(word, other) == 0;
}

static void visitor_hold(void)
{
    was_held = true;
    gate_open("inside");
    if (is(fate, "visitor-dies"))
        raise(SIGKILL);
    while (is(fate, "owner-dies") && kill(owner_pid, 0) == 0)
        usleep(2000);
    if (!is(fate, "owner-dies"))
        gate_await("go");
}

/* The signal comes from a copying loop, which holds none of the C library's locks. */
static void trap_spring(int number)
{
    (void)number;
    visitor_hold();
    mprotect(trap, getpagesize(), PROT_READ | PROT_WRITE);
}

ssize_t process_vm_readv(pid_t pid, const struct iovec *here, unsigned long here_count,
                         const struct iovec *there, unsigned long there_count, unsigned long flags)
{
    CHECK(flags == 0);
    if (is(way, "kernel") && here->iov_len > 4096 && !was_held)
        visitor_hold();
    return kernel_read(pid, here, here_count, there, there_count);
}

static char *buffer_make(size_t length)
{
    if (!is(way, "kernel"))
        return allocated(length);
    char *start = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(start != MAP_FAILED);
    return start;
}

static void buffer_free(char *start, size_t length)
{
    OK(is(way, "kernel") ? munmap(start, length) : gcoll_free(start));
}

static int call(gcoll_request **request)
{
    if (is(way, "allreduce"))
        return gcoll_allreduce(world, in, out, bytes, GCOLL_INT8, GCOLL_SUM, request);
    if (!is(way, "message"))
        return gcoll_scatter(world, in, out, bytes, GCOLL_INT8, OWNER, request);
    return gcoll_rank(world) == OWNER
               ? gcoll_send(world, in, bytes, GCOLL_INT8, VISITOR, 0, request)
               : gcoll_recv(world, out, bytes, GCOLL_INT8, OWNER, 0, request);
}

static int visitor_run(void)
{
    int result = GCOLL_OK;

    if (!is(way, "kernel")) {
        trap = out + bytes / 4 * 3;
        sigaction(SIGSEGV,
                  &(struct sigaction){ .sa_handler = trap_spring, .sa_flags = SA_RESETHAND }, NULL);
        CHECK(mprotect(trap, getpagesize(), PROT_NONE) == 0);
    }
    for (int calls = 0; calls < MAX_CALLS && (result = call(NULL)) == GCOLL_OK; calls++) {
        CHECK(holds_only(out, bytes, is(way, "allreduce") ? 2 : 1));
        memset(out, 0, bytes);
    }
    CHECK(was_held);
    gate_open("returned");
    return result;
}

/* Makes calls until the visitor is held up in one, and returns that one's request. */
static gcoll_request *visitor_await(void)
{
    gcoll_request *request = NULL;

    for (int done = true; !request || access("inside", F_OK) != 0; usleep(100)) {
        if (done) {
            OK(gcoll_request_free(request));
            OK(call(&request));
            OK(gcoll_start(request));
        }
        OK(gcoll_test(request, &done));
    }
    return request;
}

/* Whatever now lies where the output was must stay as it is, when the visitor goes on. */
static void buffers_reuse(void)
{
    if (is(fate, "owner-frees")) {
        buffer_free(in, 2 * bytes);
        buffer_free(out, bytes);
        in = allocated(2 * bytes);
        out = allocated(bytes);
    }
    memset(in, OVERWRITTEN, 2 * bytes);
    memset(out, OVERWRITTEN, bytes);
    gate_open("go");
    gate_await("returned");
    CHECK(holds_only(in, 2 * bytes, OVERWRITTEN) && holds_only(out, bytes, OVERWRITTEN));
}

static int owner_run(void)
{
    gcoll_request *request = visitor_await();

    if (is(fate, "owner-dies"))
        raise(SIGKILL);
    if (is(fate, "visitor-dies"))
        return gcoll_wait(request);
    /* This must not be taken for the message before it, which has the same tag. */
    if (is(way, "message"))
        OK(gcoll_send(world, in, 1, GCOLL_INT8, VISITOR, 0, NULL));
    OK(gcoll_comm_abort(world));
    int result = gcoll_wait(request);

    buffers_reuse();
    return result;
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    way = argv[1];
    fate = argv[2];
    world = comm_named("world");
    /* A shorter message would be copied, so that its send need not wait. */
    bytes = is(way, "message") ? 20 << 20 : 256 << 10;
    in = memset(buffer_make(2 * bytes), 1, 2 * bytes);
    out = buffer_make(bytes);
    owner_pid = getpid();
    OK(gcoll_broadcast(world, &owner_pid, 1, GCOLL_INT32, OWNER, NULL));
    int result = gcoll_rank(world) == OWNER ? owner_run() : visitor_run();

    CHECK(result == (strstr(fate, "dies") ? GCOLL_ERR_PEER : GCOLL_ERR_ABORTED));
    printf("rank %d is right: %s\n", gcoll_rank(world), gcoll_last_error());
    return EXIT_SUCCESS;
}
