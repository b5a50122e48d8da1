/* The agent's connection to gcoll-meet. */
#include "launch/agent/bootstrap/meeting.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "launch/agent/bootstrap/launch.h"
#include "launch/agent/bootstrap/relay.h"
#include "proto/meeting_record.h"
#include "util/close_failing.h"

enum {
    /* A firewall may hide srun's machine. By this time other nodes have most likely forked too. */
    ROLL_CALL_CONNECT_MS = 1000,
    REPLY_PATIENCE_MS = 1000,
    /* gcoll-meet drops agents that are slow to say hello, if it has too many unauthenticated
     * connections. */
    MAX_REDIALS = 5,
};

static struct {
    struct wire wire;
    const char *host;
    char port[8];
    bool open, heard, complete, leaving;
    int redials;
    const struct nodeinfo *nodeinfo;
    struct meeting_failure failure; /* this node's, while it waits for gcoll-meet's reply */
    struct timer connecting, reply;
} meeting;

static bool meeting_is_reached(void)
{
    struct sockaddr_storage address;
    socklen_t length = sizeof(address);

    return meeting.open &&
           getpeername(meeting.wire.watch.fd, (struct sockaddr *)&address, &length) == 0;
}

static void reply_missed(struct timer *timer)
{
    timer_clear(timer);
    launch_end_in_failure(meeting.failure.cause.text, meeting.failure.speaks);
}

static void meeting_close(void)
{
    if (meeting.open)
        wire_close(&meeting.wire);
    meeting.open = false;
    timer_clear(&meeting.connecting);
}

static void meeting_lose(const char *cause)
{
    meeting_close();
    if (meeting.reply.at_ms)
        reply_missed(&meeting.reply);
    else if (agent.agent_args.exchange == EXCHANGE_PMIX)
        launch_roll_called();
    else if (!agent.step_plan.node_map.nodeinfos)
        launch_fail_alone(cause);
}

static void unreachable_describe(struct error *cause, int number)
{
    error_format(
        cause,
        "node %s cannot reach srun at %s, port %s (%s); open the firewall to SrunPortRange "
        "or to the range of ports= in plugstack.conf",
        agent.agent_args.order.node, meeting.host, meeting.port, cause_text(number));
}

static void failure_take(void *data, size_t bytes)
{
    struct meeting_failure failure = { 0 };

    memcpy(&failure, data, bytes < sizeof(failure) ? bytes : sizeof(failure) - 1);
    timer_clear(&meeting.reply);
    launch_end_in_failure(failure.cause.text, failure.speaks);
    meeting_leave();
}

static void meeting_record(struct wire *wire, uint32_t kind, void *data, size_t bytes)
{
    if (!meeting_record_holds(kind, data, &bytes)) {
        shutdown(wire->watch.fd, SHUT_RDWR);
        return;
    }
    meeting.heard = true;
    if (kind == MEETING_FAILED) {
        failure_take(data, bytes);
    } else if (kind == MEETING_ALL_HERE) {
        meeting.complete = true;
        wire->max_bytes = MAX_NODEINFOS_BYTES + MEETING_PROOF_BYTES;
        if (agent.agent_args.exchange == EXCHANGE_PMIX)
            launch_roll_called();
    } else if (kind == MEETING_NODEINFOS) {
        relay_take(data, bytes);
    } else if (kind == MEETING_PARENT && bytes == KEY_BYTES) {
        launch_await_parent(data);
    }
}

static void meeting_dial(void);

static void meeting_ended(struct wire *wire, int number)
{
    struct error cause;

    (void)wire;
    meeting_close();
    if (meeting.leaving)
        return;
    if (!meeting.heard && !meeting.reply.at_ms && (number == 0 || number == ECONNRESET) &&
        meeting.redials++ < MAX_REDIALS) {
        meeting_dial();
        return;
    }
    unreachable_describe(&cause, number ? number : ECONNRESET);
    meeting_lose(cause.text);
}

static void connecting_over(struct timer *timer)
{
    (void)timer;
    if (!meeting_is_reached())
        meeting_lose("");
}

static int socket_dial(void)
{
    const struct addrinfo numeric = { .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                                      .ai_socktype = SOCK_STREAM };
    struct addrinfo *found;

    if (getaddrinfo(meeting.host, meeting.port, &numeric, &found) != 0) {
        errno = EINVAL;
        return -1;
    }
    int fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd >= 0 && connect(fd, found->ai_addr, found->ai_addrlen) < 0 && errno != EINPROGRESS)
        fd = close_failing(fd);
    freeaddrinfo(found);
    return fd;
}

static void meeting_dial(void)
{
    static const struct wire_handler handler = { meeting_record, meeting_ended };
    const struct task_order *order = &agent.agent_args.order;
    struct meeting_hello hello = { PACKAGE_VERSION,   "",
                                   order->rank,       order->local_count,
                                   order->world_size, agent.agent_args.exchange };
    int fd = socket_dial();
    struct error cause;

    if (agent.agent_args.problem.text[0])
        hello.exchange = EXCHANGE_AUTO;
    if (fd < 0) {
        unreachable_describe(&cause, errno);
        meeting_lose(cause.text);
        return;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    meeting.open = true;
    wire_open(&meeting.wire, fd, &handler, sizeof(struct meeting_failure) + MEETING_PROOF_BYTES);
    text_copy(hello.node, sizeof(hello.node), order->node);
    meeting_record_send(&meeting.wire, MEETING_HELLO, &hello, sizeof(hello));
    if (meeting.nodeinfo)
        meeting_send_nodeinfo(meeting.nodeinfo);
    if (agent.agent_args.exchange == EXCHANGE_PMIX)
        timer_set(&meeting.connecting, ROLL_CALL_CONNECT_MS);
}

void meeting_attend(void)
{
    const char *given = getenv(FORWARDED_TICKET);
    struct word ticket = word_of(given ? given : ""), port;
    long number;

    meeting.connecting.due = connecting_over;
    meeting.reply.due = reply_missed;
    meeting.host = getenv("SLURM_LAUNCH_NODE_IPADDR");
    word_split(&ticket, ':', &port);
    if (!given || !meeting.host) {
        meeting_lose("srun has not said where the nodes meet; install the same gcoll where srun "
                     "runs, or use --mpi=pmix");
    } else if (!word_to_number(port, UINT16_MAX, &number) || ticket.length != TICKET_LETTERS) {
        meeting_lose(given);
    } else {
        snprintf(meeting.port, sizeof(meeting.port), "%u", (uint16_t)number);
        memcpy(meeting_ticket, ticket.start, TICKET_LETTERS);
        meeting_dial();
    }
}

void meeting_send_nodeinfo(const struct nodeinfo *nodeinfo)
{
    meeting.nodeinfo = nodeinfo;
    if (meeting.open)
        meeting_record_send(&meeting.wire, MEETING_NODEINFO, nodeinfo, nodeinfo->bytes);
}

bool meeting_is_open(void)
{
    return meeting.open && !meeting.leaving;
}

bool meeting_is_complete(void)
{
    return meeting.complete;
}

bool meeting_report(const char *text, bool speaks, bool overdue)
{
    const char *nodes = getenv("SLURM_STEP_NODELIST");
    size_t list_bytes = overdue && nodes ? strnlen(nodes, MAX_NODEINFO_BYTES / 2) : 0;

    if (!meeting_is_open() || (overdue && !meeting_is_reached()))
        return false;
    char *report = allocate(sizeof(meeting.failure) + list_bytes + 1);

    meeting.failure = (struct meeting_failure){ .speaks = speaks, .overdue = overdue };
    text_copy(meeting.failure.cause.text, ERROR_TEXT_BYTES, text);
    memcpy(report, &meeting.failure, sizeof(meeting.failure));
    text_copy(report + sizeof(meeting.failure), list_bytes + 1, nodes ? nodes : "");
    meeting_record_send(&meeting.wire, MEETING_REPORT, report,
                        sizeof(meeting.failure) + list_bytes + 1);
    free(report);
    timer_set(&meeting.reply, REPLY_PATIENCE_MS);
    return true;
}

bool meeting_explain(struct error *cause)
{
    bool unreached = meeting.open && !meeting_is_reached();

    if (unreached)
        unreachable_describe(cause, ETIMEDOUT);
    return unreached;
}

/* gcoll-meet then closes the connection. */
void meeting_leave(void)
{
    if (meeting_is_open())
        meeting_record_send(&meeting.wire, MEETING_LEAVE, NULL, 0);
    meeting.leaving = true;
}
