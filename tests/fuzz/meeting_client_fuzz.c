/* The ticket from srun, and what gcoll-meet then says to an agent. A socket pair stands for the
 * connection, so nothing is dialled. */
#include <sys/socket.h>
#include <unistd.h>

#include "launch/agent/bootstrap/meeting.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/stepped_loop.h"

/* Below these, a record's kind is that of a record with a proof. */
enum action {
    RAW = MEETING_PARENT + 2,
    JOIN_DIRECT,
    JOIN_PMIX,
    HANG_UP,
    REPORT,
    LEAVE,
    WAIT,
    ACTION_COUNT
};

enum {
    MAX_DIALS = 6
};

static struct step step = { .args.task = { .node = "n1", .local_count = 1, .world_size = 2 } };
static struct meeting meeting;
static struct wire far = { .watch.fd = -1 };
static struct nodeinfo *own_nodeinfo;
static int dials;
static bool joined, proven, served;

void fuzz_seeds(void)
{
    static const char ticket[] = "50000:0123456789abcdef0123456789abcdef";
    static const struct meeting_failure failure = { 1, 0, { "node n2 did not report" } };

    for (int join = JOIN_DIRECT; join <= JOIN_PMIX; join++) {
        seed_append_record(join, ticket, strlen(ticket));
        seed_append_record(HANG_UP, NULL, 0);
        seed_append_record(MEETING_ALL_HERE, NULL, 0);
        seed_append_record(MEETING_PARENT, ticket, KEY_BYTES);
        seed_append_record(MEETING_NODEINFOS, &failure, sizeof(failure));
        seed_append_record(LEAVE, NULL, 0);
        seed_end();
        seed_append_record(join, ticket, strlen(ticket));
        seed_append_record(REPORT, "overdue", 7);
        seed_append_record(MEETING_FAILED, &failure, sizeof(failure));
        seed_append_record(WAIT, NULL, 0);
        seed_end();
        seed_append_record(join, ticket, strlen(ticket));
        seed_append_record(RAW, &(struct wire_header){ MEETING_NODEINFOS, 20 }, sizeof(far.header));
        seed_append_record(RAW, ticket, 20);
        seed_end();
    }
}

static void failed(struct meeting *of, const char *text, bool speaks)
{
    (void)speaks;
    assert(strlen(text) < ERROR_TEXT_BYTES);
    assert(proven || !strcmp(text, of->failure.cause.text));
}

static void settled(struct meeting *of, const char *problem)
{
    assert(problem ? !meeting_is_open(of) : proven);
    if (problem)
        text_touch(problem);
}

static void nodeinfos_take(struct meeting *of, const void *nodeinfos, size_t size)
{
    assert(of == &meeting && proven);
    bytes_touch(nodeinfos, size);
    served = true;
}

static void parent_take(struct meeting *of, const uint8_t *public_key)
{
    nodeinfos_take(of, public_key, KEY_BYTES);
}

static void far_record(struct wire *wire, uint32_t kind, void *data, size_t bytes)
{
    (void)wire;
    bytes_touch(data, bytes);
    assert(kind == MEETING_HELLO || (kind >= MEETING_NODEINFO && kind <= MEETING_LEAVE));
}

static void far_ended(struct wire *wire, int cause)
{
    assert(cause != EPROTO);
    wire_close(wire);
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
    (void)fd, (void)address, (void)length;
    return 0;
}

int socket(int family, int type, int protocol)
{
    static const struct wire_handler handler = { far_record, far_ended };
    int other, fd = socket_pair(&other);

    (void)family, (void)type, (void)protocol;
    assert(++dials <= MAX_DIALS);
    wire_close(&far);
    wire_open(&far, step.loop, other, &handler, MAX_NODEINFO_BYTES);
    far.key = meeting.ticket;
    return fd;
}

static bool action_take(struct record record)
{
    static const struct meeting_handler handler = { settled, nodeinfos_take, parent_take, failed };
    int action = record.kind % ACTION_COUNT;
    char *text = text_of(record.data, record.size);

    if (action < RAW && far.watch.fd >= 0) {
        proven = true;
        wire_send(&far, action, record.data, record.size);
    } else if (action == RAW) {
        send(far.watch.fd, record.data, record.size, MSG_NOSIGNAL);
    } else if ((action == JOIN_DIRECT || action == JOIN_PMIX) && !joined) {
        char variable[256] = FORWARDED_TICKET "=";

        /* setenv() would keep every value for ever. */
        text_copy(strchr(variable, '\0'), sizeof(variable) - strlen(variable), text);
        putenv(variable);
        joined = true;
        step.args.exchange = action == JOIN_PMIX ? EXCHANGE_PMIX : EXCHANGE_DIRECT;
        meeting_join(&meeting, &step, &handler);
        unsetenv(FORWARDED_TICKET);
        meeting_send_nodeinfo(&meeting, own_nodeinfo);
    } else if (action == HANG_UP) {
        wire_close(&far);
    } else if (action == REPORT) {
        meeting_report(&meeting, text, true, record.size % 2);
    } else if (action == LEAVE) {
        meeting_leave(&meeting);
    } else if (action == WAIT) {
        loop_skip();
    }
    loop_drain();
    assert(proven || !meeting.complete);
    assert(proven || meeting.wire.max_bytes <= sizeof(meeting.failure));
    /* ASan takes long over room for all the node infos that there may be. */
    if (meeting.wire.max_bytes > UINT16_MAX)
        meeting.wire.max_bytes = UINT16_MAX;
    free(text);
    return served;
}

bool fuzz_input(void *data, size_t size)
{
    struct nodeinfo_draft draft;

    if (!own_nodeinfo) {
        nodeinfo_draft_begin(&draft, "n1", 1, 0);
        own_nodeinfo = nodeinfo_draft_end(&draft);
        setenv("SLURM_LAUNCH_NODE_IPADDR", "127.0.0.1", 1);
        setenv("SLURM_STEP_NODELIST", "n[1-2]", 1);
    }
    step.loop = loop_reset();
    memset(&meeting, 0, sizeof(meeting));
    joined = proven = served = false;
    dials = 0;
    records_each(data, size, action_take);
    if (meeting.open)
        wire_close(&meeting.wire);
    wire_close(&far);
    return served;
}
