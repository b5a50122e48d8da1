/* The ticket from srun, and what gcoll-meet then says to an agent. A socket pair stands for the
 * connection, so nothing is dialled. */
#include <sys/socket.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/stepped_loop.h"

static int far_socket(void);
#define socket(family, type, protocol) far_socket()
#define connect(fd, address, length) 0

#include "launch/agent/bootstrap/meeting.c" /* NOLINT(bugprone-suspicious-include): its state must be reset */

/* Below these, a record's kind is that of a record with a proof. */
enum action {
    RAW = MEETING_PARENT + 2,
    ATTEND_DIRECT,
    ATTEND_PMIX,
    HANG_UP,
    REPORT,
    LEAVE,
    WAIT,
    ACTION_COUNT
};

struct agent agent = { .agent_args.order = { .node = "n1", .local_count = 1, .world_size = 2 } };

static struct wire far = { .watch.fd = -1 };
static struct nodeinfo *own_nodeinfo;
static int dials;
static bool attends, proven, served;

void fuzz_seeds(void)
{
    static const char ticket[] = "50000:0123456789abcdef0123456789abcdef";
    static const struct meeting_failure failure = { 1, 0, { "node n2 did not report" } };

    for (int attend = ATTEND_DIRECT; attend <= ATTEND_PMIX; attend++) {
        seed_append_record(attend, ticket, strlen(ticket));
        seed_append_record(HANG_UP, NULL, 0);
        seed_append_record(MEETING_ALL_HERE, NULL, 0);
        seed_append_record(MEETING_PARENT, ticket, KEY_BYTES);
        seed_append_record(MEETING_NODEINFOS, &failure, sizeof(failure));
        seed_append_record(LEAVE, NULL, 0);
        seed_end();
        seed_append_record(attend, ticket, strlen(ticket));
        seed_append_record(REPORT, "overdue", 7);
        seed_append_record(MEETING_FAILED, &failure, sizeof(failure));
        seed_append_record(WAIT, NULL, 0);
        seed_end();
        seed_append_record(attend, ticket, strlen(ticket));
        seed_append_record(RAW, &(struct wire_header){ MEETING_NODEINFOS, 20 }, sizeof(far.header));
        seed_append_record(RAW, ticket, 20);
        seed_end();
    }
}

void launch_end_in_failure(const char *text, bool speaks)
{
    (void)speaks;
    assert(strlen(text) < ERROR_TEXT_BYTES);
    assert(proven || !strcmp(text, meeting.failure.cause.text));
}

void launch_fail_alone(const char *text)
{
    assert(agent.agent_args.exchange == EXCHANGE_DIRECT && !meeting_is_open());
    text_touch(text);
}

void launch_roll_called(void)
{
    assert(agent.agent_args.exchange == EXCHANGE_PMIX && (proven || !meeting_is_open()));
}

void launch_await_parent(const uint8_t *public_key)
{
    assert(proven);
    bytes_touch(public_key, KEY_BYTES);
    served = true;
}

void relay_take(const void *nodeinfos, size_t size)
{
    assert(proven);
    bytes_touch(nodeinfos, size);
    served = true;
}

static void far_record(struct wire *wire, uint32_t kind, void *data, size_t bytes)
{
    (void)wire;
    assert(meeting_record_holds(kind, data, &bytes));
    assert(kind == MEETING_HELLO || (kind >= MEETING_NODEINFO && kind <= MEETING_LEAVE));
}

static void far_ended(struct wire *wire, int cause)
{
    assert(cause != EPROTO);
    wire_close(wire);
}

static int far_socket(void)
{
    static const struct wire_handler handler = { far_record, far_ended };
    int other, fd = socket_pair(&other);

    assert(dials++ <= MAX_REDIALS);
    wire_close(&far);
    wire_open(&far, other, &handler, MAX_NODEINFO_BYTES);
    return fd;
}

static bool action_take(struct record record)
{
    int action = record.kind % ACTION_COUNT;
    char *text = text_of(record.data, record.size);

    if (action < RAW && far.watch.fd >= 0) {
        proven = true;
        meeting_record_send(&far, action, record.data, record.size);
    } else if (action == RAW) {
        send(far.watch.fd, record.data, record.size, MSG_NOSIGNAL);
    } else if ((action == ATTEND_DIRECT || action == ATTEND_PMIX) && !attends) {
        char variable[256] = FORWARDED_TICKET "=";

        /* setenv() would keep every value for ever. */
        text_copy(strchr(variable, '\0'), sizeof(variable) - strlen(variable), text);
        putenv(variable);
        attends = true;
        agent.agent_args.exchange = action == ATTEND_PMIX ? EXCHANGE_PMIX : EXCHANGE_DIRECT;
        meeting_attend();
        unsetenv(FORWARDED_TICKET);
        meeting_send_nodeinfo(own_nodeinfo);
    } else if (action == HANG_UP) {
        wire_close(&far);
    } else if (action == REPORT) {
        meeting_report(text, true, record.size % 2);
    } else if (action == LEAVE) {
        meeting_leave();
    } else if (action == WAIT) {
        loop_skip();
    }
    loop_drain();
    assert(proven || !meeting_is_complete());
    assert(proven || meeting.wire.max_bytes <= sizeof(meeting.failure) + MEETING_PROOF_BYTES);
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
    loop_reset();
    memset(&meeting, 0, sizeof(meeting));
    attends = proven = served = false;
    dials = 0;
    records_each(data, size, action_take);
    meeting_close();
    wire_close(&far);
    return served;
}
