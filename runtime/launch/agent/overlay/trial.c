/* Both ends of a probe's trial. */
#include "launch/agent/overlay/trial.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "launch/agent/overlay/route.h"
#include "util/close_failing.h"

enum {
    TRIAL_TICK_MS = 100,
    /* Time for TCP to send a packet three times. */
    LOSS_TICKS = 8,
    OTHER_PORT_DRAWS = 100,
};

struct trial {
    const struct step *step;
    struct watch watch;
    struct timer tick;
    int unacknowledged_ticks;
    bool answered;
    struct watch other; /* listens on a port outside gcoll's range, or connects there */
    uint16_t other_port;

    trial_callback *done; /* NULL on the accepting end */
    void *context;
    int node, rail;
    enum probe_result result;
};

/* Sends exactly one full TCP segment, which no offload can merge or split. A fresh socket has
 * room for that. */
static void packet_send(int fd, uint16_t port)
{
    static char packet[UINT16_MAX];
    int bytes = 0;

    getsockopt(fd, IPPROTO_TCP, TCP_MAXSEG, &bytes, &(socklen_t){ sizeof(bytes) });
    memcpy(packet, &port, sizeof(port));
    send(fd, packet, bytes > 1 && bytes < UINT16_MAX ? bytes : UINT16_MAX, MSG_NOSIGNAL);
}

static void trial_end(struct trial *trial)
{
    timer_clear(&trial->tick);
    watch_close(&trial->other);
    /* A reset, so that the kernel does not go on sending a lost packet. */
    setsockopt(trial->watch.fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
               sizeof(struct linger));
    watch_close(&trial->watch);
    if (trial->done)
        trial->done(trial->context, trial->result);
    free(trial);
}

static void trial_tick(struct timer *timer)
{
    struct trial *trial = container_of(timer, struct trial, tick);
    int unacknowledged = 0;

    ioctl(trial->watch.fd, SIOCOUTQ, &unacknowledged);
    trial->unacknowledged_ticks = unacknowledged ? trial->unacknowledged_ticks + 1 : 0;
    /* The other port has one tick to answer, on a path that has just been seen to work. */
    if (trial->unacknowledged_ticks == LOSS_TICKS || (trial->done && trial->answered)) {
        trial_end(trial);
        return;
    }
    /* An acceptor that has given up answers this byte with a reset, in case its first reset was
     * lost. */
    if (trial->done && !unacknowledged)
        send(trial->watch.fd, "", 1, MSG_NOSIGNAL);
    timer_set(timer, TRIAL_TICK_MS);
}

static void other_port_ready(struct watch *watch)
{
    struct trial *trial = container_of(watch, struct trial, other);

    if (watch->revents == EPOLLOUT)
        trial->result = RESULT_ANY_PORT;
    trial_end(trial);
}

static void answer_take(struct trial *trial, uint16_t other_port)
{
    trial->result = other_port ? RESULT_FULL_PACKETS : RESULT_ANY_PORT;
    if (!other_port || (trial->other.fd = route_connect(trial->step, trial->node, trial->rail,
                                                        other_port, false)) < 0) {
        trial_end(trial);
        return;
    }
    watch_for(&trial->other, EPOLLOUT);
    timer_set(&trial->tick, TRIAL_TICK_MS);
}

static void trial_ready(struct watch *watch)
{
    struct trial *trial = container_of(watch, struct trial, watch);
    uint16_t packet[8192];

    packet[0] = 0;
    ssize_t bytes = recv(watch->fd, packet, sizeof(packet), 0);

    if (bytes == 0 || (bytes < 0 && errno != EAGAIN)) {
        trial_end(trial);
    } else if (bytes > 0 && !trial->answered) {
        trial->answered = true;
        if (trial->done)
            answer_take(trial, packet[0]);
        else
            packet_send(watch->fd, trial->other_port);
    }
}

static struct trial *trial_create(const struct step *step, int fd)
{
    struct loop *loop = step->loop;
    struct trial *trial = allocate(sizeof(*trial));

    trial->watch = (struct watch){ loop, fd, .ready = trial_ready };
    trial->other = (struct watch){ loop, -1, .ready = other_port_ready };
    trial->tick = (struct timer){ loop, .due = trial_tick };
    trial->step = step;
    watch_for(&trial->watch, EPOLLIN);
    timer_set(&trial->tick, TRIAL_TICK_MS);
    return trial;
}

void trial_start(const struct step *step, int fd, int node, int rail, trial_callback *done,
                 void *context)
{
    struct trial *trial = trial_create(step, fd);

    trial->done = done;
    trial->context = context;
    trial->node = node;
    trial->rail = rail;
    trial->result = RESULT_SMALL_PACKETS;
    packet_send(fd, 0);
}

/* Listens on a port of the kernel's choice, at the address of a connected socket. */
static int listen_beside(int connected, uint16_t *port)
{
    union socket_address own = { 0 };
    socklen_t bytes = sizeof(own);

    if (getsockname(connected, &own.any, &bytes) < 0)
        return -1;
    int fd = socket(own.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -1;
    /* An IPv4 address comes mapped into IPv6. */
    own.ipv4.sin_port = 0;
    socket_option_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (bind(fd, &own.any, bytes) < 0 || listen(fd, 1) < 0 || getsockname(fd, &own.any, &bytes) < 0)
        return close_failing(fd);
    *port = ntohs(own.ipv4.sin_port);
    return fd;
}

static void trial_adopt(void *context, const struct hello *hello, int fd)
{
    const struct step *step = ((struct handshake *)context)->step;
    struct trial *trial = trial_create(step, fd);

    socket_tie(fd, route_tie(step, hello->rail));
    if (!port_policy_is_set(step->args.ports) || !step->args.settings.exports)
        return;
    /* The kernel's choice may lie in the range that the firewall opens, which would prove nothing.
     */
    for (int draws = 1;
         (trial->other.fd = listen_beside(fd, &trial->other_port)) >= 0 &&
         port_policy_covers(step->args.ports, trial->other_port) && draws < OTHER_PORT_DRAWS;
         draws++)
        close(trial->other.fd);
}

void trials_serve(struct handshake *handshake)
{
    handshake->services[PURPOSE_PROBE] = (struct service){ handshake, .adopt = trial_adopt };
}
