#include "agent/meeting.h"

#include <netdb.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "agent/agent.h"
#include "step/forwarded.h"
#include "step/roll_call.h"

/* A firewall may hide srun's machine. By this time other nodes have most likely forked too. */
enum {
    CONNECT_TIMEOUT_MS = 1000
};

static struct {
    struct watch watch;
    struct timer timer;
    uint64_t token;
    void (*over)(void);
} meeting = { .watch.fd = -1 };

static void meeting_leave(struct timer *timer)
{
    timer_clear(timer);
    watch_close(&meeting.watch);
    meeting.over();
}

static void meeting_ready(struct watch *watch, uint32_t events)
{
    const struct task_order *order = &agent.brief.order;
    struct roll_call_answer answer = { meeting.token, order->local_count, order->world_size };

    if (events == EPOLLOUT &&
        send(watch->fd, &answer, sizeof(answer), MSG_NOSIGNAL) == sizeof(answer)) {
        timer_clear(&meeting.timer);
        watch_for(watch, EPOLLIN);
    } else {
        meeting_leave(&meeting.timer);
    }
}

static bool meeting_dial(const char *host, const char *place)
{
    const struct addrinfo numeric = { .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                                      .ai_socktype = SOCK_STREAM };
    struct addrinfo *found;
    char *port;

    meeting.token = strtoull(place, &port, 16);
    if (*port++ != ':' || getaddrinfo(host, port, &numeric, &found) != 0)
        return false;
    int fd = meeting.watch.fd =
        socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool dialled =
        fd >= 0 && (connect(fd, found->ai_addr, found->ai_addrlen) == 0 || errno == EINPROGRESS);

    freeaddrinfo(found);
    return dialled;
}

void meeting_attend(void (*over)(void))
{
    const char *host = task_variable(agent.by_rank[0], "SLURM_LAUNCH_NODE_IPADDR");
    const char *place = task_variable(agent.by_rank[0], FORWARDED_MEETING);
    bool dialled = host && place && meeting_dial(host, place);

    meeting.over = over;
    meeting.watch.ready = meeting_ready;
    meeting.timer.due = meeting_leave;
    timer_set(&meeting.timer, dialled ? CONNECT_TIMEOUT_MS : 0);
    if (dialled)
        watch_for(&meeting.watch, EPOLLOUT);
}
