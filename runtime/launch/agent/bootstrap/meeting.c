/* The agent's connection to gcoll-meet. */
#include "launch/agent/bootstrap/meeting.h"

#include <netinet/tcp.h>
#include <stdlib.h>

enum {
    /* A firewall may hide srun's machine. By this time other nodes have most likely forked too. */
    BARRIER_CONNECT_MS = 1000,
    REPLY_PATIENCE_MS = 1000,
    /* gcoll-meet drops agents that are slow to say hello, if it has too many unauthenticated
     * connections. */
    MAX_REDIALS = 5,
};

static bool meeting_is_reached(const struct meeting *meeting)
{
    union socket_address peer;

    return meeting->open &&
           getpeername(meeting->wire.watch.fd, &peer.any, &(socklen_t){ sizeof(peer) }) == 0;
}

static void reply_missed(struct timer *timer)
{
    struct meeting *meeting = container_of(timer, struct meeting, reply);

    timer_clear(timer);
    meeting->handler->failed(meeting, meeting->failure.cause.text, meeting->failure.speaks);
}

static void meeting_close(struct meeting *meeting)
{
    if (meeting->open)
        wire_close(&meeting->wire);
    meeting->open = false;
    timer_clear(&meeting->connecting);
}

static void unreachable_describe(const struct meeting *meeting, struct error *cause, int number)
{
    error_format(
        cause,
        "node %s cannot reach srun at %s, port %u (%s); open the firewall to SrunPortRange "
        "or to the range of ports= in plugstack.conf",
        meeting->step->args.task.node, meeting->host, ntohs(meeting->address.ipv4.sin_port),
        cause_text(meeting->step, number));
}

static void meeting_lose(struct meeting *meeting, int number)
{
    struct error cause;

    meeting_close(meeting);
    unreachable_describe(meeting, &cause, number);
    if (meeting->reply.at_ms)
        reply_missed(&meeting->reply);
    else
        meeting->handler->settled(meeting, cause.text);
}

static void meeting_record(struct wire *wire, uint32_t kind, void *data, size_t bytes)
{
    struct meeting *meeting = container_of(wire, struct meeting, wire);
    struct meeting_failure failure = { 0 };

    meeting->heard = true;
    if (kind == MEETING_FAILED) {
        memcpy(&failure, data, bytes < sizeof(failure) ? bytes : sizeof(failure) - 1);
        timer_clear(&meeting->reply);
        meeting->handler->failed(meeting, failure.cause.text, failure.speaks);
        meeting_leave(meeting);
    } else if (kind == MEETING_ALL_HERE) {
        meeting->complete = true;
        wire->max_bytes = MAX_NODEINFOS_BYTES;
        meeting->handler->settled(meeting, NULL);
    } else if (kind == MEETING_NODEINFOS) {
        meeting->handler->nodeinfos(meeting, data, bytes);
    } else if (kind == MEETING_PARENT && bytes == KEY_BYTES) {
        meeting->handler->parent(meeting, data);
    }
}

static void meeting_dial(struct meeting *meeting);

static void meeting_ended(struct wire *wire, int number)
{
    struct meeting *meeting = container_of(wire, struct meeting, wire);

    meeting_close(meeting);
    if (meeting->leaving)
        return;
    if (!meeting->heard && !meeting->reply.at_ms && (number == 0 || number == ECONNRESET) &&
        meeting->redials++ < MAX_REDIALS)
        meeting_dial(meeting);
    else
        meeting_lose(meeting, number ? number : ECONNRESET);
}

static void connecting_over(struct timer *timer)
{
    struct meeting *meeting = container_of(timer, struct meeting, connecting);

    if (!meeting_is_reached(meeting))
        meeting_lose(meeting, ETIMEDOUT);
}

static void meeting_dial(struct meeting *meeting)
{
    static const struct wire_handler handler = { meeting_record, meeting_ended };
    const struct agent_args *args = &meeting->step->args;
    struct meeting_hello hello = {
        PACKAGE_VERSION,       "",
        args->task.rank,       args->task.local_count,
        args->task.world_size, args->problem.text[0] ? EXCHANGE_AUTO : args->exchange
    };
    int fd = socket_connect(NULL, NULL, &meeting->address, 0);

    if (fd < 0) {
        meeting_lose(meeting, errno);
        return;
    }
    socket_option_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    meeting->open = true;
    wire_open(&meeting->wire, meeting->step->loop, fd, &handler, sizeof(struct meeting_failure));
    meeting->wire.key = meeting->ticket;
    text_copy(hello.node, sizeof(hello.node), args->task.node);
    wire_send(&meeting->wire, MEETING_HELLO, &hello, sizeof(hello));
    if (meeting->nodeinfo)
        meeting_send_nodeinfo(meeting, meeting->nodeinfo);
    if (args->exchange == EXCHANGE_PMIX)
        timer_set(&meeting->connecting, BARRIER_CONNECT_MS);
}

void meeting_join(struct meeting *meeting, const struct step *step,
                  const struct meeting_handler *handler)
{
    const char *given = getenv(FORWARDED_TICKET);
    struct word ticket = word_of(given ? given : ""), port;
    long number;

    *meeting = (struct meeting){ step, handler, .host = getenv("SLURM_LAUNCH_NODE_IPADDR") };
    meeting->connecting = (struct timer){ step->loop, .due = connecting_over };
    meeting->reply = (struct timer){ step->loop, .due = reply_missed };
    word_split(&ticket, ':', &port);
    if (!given || !meeting->host) {
        handler->settled(meeting, "srun has not said where the nodes meet; install the same gcoll "
                                  "where srun runs, or use --mpi=pmix");
    } else if (!word_to_number(port, UINT16_MAX, &number) || ticket.length != TICKET_LETTERS) {
        handler->settled(meeting, given);
    } else if (!socket_address_parse(meeting->host, (uint16_t)number, &meeting->address)) {
        meeting_lose(meeting, EINVAL);
    } else {
        memcpy(meeting->ticket, ticket.start, TICKET_LETTERS);
        meeting_dial(meeting);
    }
}

void meeting_send_nodeinfo(struct meeting *meeting, const struct nodeinfo *nodeinfo)
{
    meeting->nodeinfo = nodeinfo;
    if (meeting->open)
        wire_send(&meeting->wire, MEETING_NODEINFO, nodeinfo, nodeinfo->bytes);
}

bool meeting_report(struct meeting *meeting, const char *text, bool speaks, bool overdue)
{
    const char *nodes = getenv("SLURM_STEP_NODELIST");
    size_t list_bytes = overdue && nodes ? strnlen(nodes, MAX_NODEINFO_BYTES / 2) : 0;

    if (!meeting_is_open(meeting) || (overdue && !meeting_is_reached(meeting)))
        return false;
    char *report = allocate(sizeof(meeting->failure) + list_bytes + 1);

    meeting->failure = (struct meeting_failure){ .speaks = speaks, .overdue = overdue };
    text_copy(meeting->failure.cause.text, ERROR_TEXT_BYTES, text);
    memcpy(report, &meeting->failure, sizeof(meeting->failure));
    text_copy(report + sizeof(meeting->failure), list_bytes + 1, nodes ? nodes : "");
    wire_send(&meeting->wire, MEETING_REPORT, report, sizeof(meeting->failure) + list_bytes + 1);
    free(report);
    timer_set(&meeting->reply, REPLY_PATIENCE_MS);
    return true;
}

bool meeting_explain(const struct meeting *meeting, struct error *cause)
{
    bool unreached = meeting->open && !meeting_is_reached(meeting);

    if (unreached)
        unreachable_describe(meeting, cause, ETIMEDOUT);
    return unreached;
}

/* gcoll-meet then closes the connection. */
void meeting_leave(struct meeting *meeting)
{
    if (meeting_is_open(meeting))
        wire_send(&meeting->wire, MEETING_LEAVE, NULL, 0);
    meeting->leaving = true;
}
