/* Both ends of the handshake between agents, and their keys. */
#include "launch/agent/overlay/handshake.h"

#include <sodium.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "launch/agent/overlay/route.h"

enum {
    PENDING_TIMEOUT_MS = 30000,
    MAX_PENDING = 4096,
    /* An acceptor that has too many pending connections evicts real peers too. */
    MAX_REDIALS = 5,
    HELLO_AT = offsetof(struct transcript, hello),
    HELLO_PROOF_AT = offsetof(struct transcript, hello_proof),
    REPLY_AT = offsetof(struct transcript, reply),
    REPLY_PROOF_AT = offsetof(struct transcript, reply_proof),
};

_Static_assert(KEY_BYTES == crypto_box_PUBLICKEYBYTES, "a public key has another size");
_Static_assert(KEY_BYTES == crypto_box_SECRETKEYBYTES, "a secret key has another size");
_Static_assert(KEY_BYTES == crypto_box_BEFORENMBYTES, "a shared key has another size");

/* Either end of a handshake. */
struct dial {
    struct handshake *handshake;
    struct watch watch;
    struct timer timer;
    struct transcript transcript;
    size_t known;           /* bytes of the transcript sent or received so far */
    struct pending pending; /* on the accepting end */

    dial_callback *done; /* NULL on the accepting end */
    void *context;
    struct dial **handle;
    uint32_t timeout_ms;
    int cause, redials;
    bool connected;
};

static const uint8_t *key_derive(const struct handshake *handshake, struct shared_key *key,
                                 const uint8_t *public_key)
{
    if (!key->known)
        key->known = crypto_box_beforenm(key->bytes, public_key, handshake->secret_key) == 0;
    return key->known ? key->bytes : NULL;
}

/* The key shared with the other end. NULL if that end is no node of the step. */
static const uint8_t *key_of(const struct dial *dial)
{
    struct handshake *handshake = dial->handshake;
    const struct node_map *node_map = &handshake->step->plan.node_map;
    uint32_t node = dial->done ? dial->transcript.hello.to_node : dial->transcript.hello.from_node;

    if (!node_map->nodeinfos)
        return handshake->with_parent.known ? handshake->with_parent.bytes : NULL;
    if (node >= (uint32_t)node_map->node_count)
        return NULL;
    if (!handshake->with_node)
        handshake->with_node = allocate(node_map->node_count * sizeof(struct shared_key));
    return key_derive(handshake, &handshake->with_node[node],
                      node_map->nodeinfos[node]->public_key);
}

static bool transcript_is_proved(const struct dial *dial, size_t proof_at)
{
    return key_of(dial) && proof_holds(key_of(dial), proof_at, &dial->transcript, proof_at);
}

/* A fresh socket always has room for this little. */
static bool transcript_send(struct dial *dial, size_t end)
{
    size_t start = dial->known;

    dial->known = end;
    return send(dial->watch.fd, (char *)&dial->transcript + start, end - start, MSG_NOSIGNAL) ==
           (ssize_t)(end - start);
}

static bool transcript_send_proved(struct dial *dial, size_t proof_at)
{
    if (!key_of(dial))
        return false;
    proof_append(key_of(dial), proof_at, &dial->transcript, proof_at);
    return transcript_send(dial, proof_at + PROOF_BYTES);
}

/* Reads no further than `end`: later bytes belong to the ranks. Returns a negated errno, 0 if
 * more must come, or 1. */
static int transcript_receive(struct dial *dial, size_t end)
{
    ssize_t bytes =
        recv(dial->watch.fd, (char *)&dial->transcript + dial->known, end - dial->known, 0);

    if (bytes <= 0)
        return bytes == 0 ? -ECONNRESET : errno == EAGAIN ? 0 : -errno;
    dial->known += bytes;
    return dial->known == end;
}

void dial_cancel(struct dial *dial)
{
    if (!dial)
        return;
    if (dial->done)
        *dial->handle = NULL;
    else
        listener_remove(&dial->handshake->acceptor.listener, &dial->pending);
    timer_clear(&dial->timer);
    watch_close(&dial->watch);
    free(dial);
}

/* Takes the socket out of the dial, ready for its service. */
static int dial_detach(struct dial *dial)
{
    int fd = dial->watch.fd;

    watch_for(&dial->watch, 0);
    dial->watch.fd = -1;
    socket_tune(fd, dial->handshake->step->args.settings.peer_timeout_ms);
    return fd;
}

static void dial_connect(struct dial *dial)
{
    const struct step *step = dial->handshake->step;
    const struct hello *hello = &dial->transcript.hello;
    int node = (int)hello->to_node;

    watch_close(&dial->watch);
    /* The tree cannot wait for the probes to find a wrong MTU, so it always uses small packets. */
    dial->watch.fd =
        route_connect(step, node, (int)hello->rail, step_nodeinfo(step, node)->agent_port,
                      hello->purpose == PURPOSE_TREE || hello->cautious);
    dial->cause = dial->watch.fd < 0 ? errno : ETIMEDOUT;
    dial->known = 0;
    dial->connected = false;
    randombytes_buf(dial->transcript.nonce, sizeof(dial->transcript.nonce));
    if (dial->watch.fd < 0 || dial->timeout_ms)
        timer_set(&dial->timer, dial->watch.fd < 0 ? 0 : dial->timeout_ms);
    if (dial->watch.fd >= 0)
        watch_for(&dial->watch, EPOLLIN | EPOLLOUT);
}

static void dial_end(struct dial *dial, int reply)
{
    dial_callback *done = dial->done;
    void *context = dial->context;
    int fd = reply == REPLY_ACCEPTED ? dial_detach(dial) : -1;

    if (reply == -ECONNRESET && dial->redials++ < MAX_REDIALS) {
        dial_connect(dial);
        return;
    }
    dial_cancel(dial);
    if (done)
        done(context, fd, reply);
}

static void dial_expire(struct timer *timer)
{
    struct dial *dial = container_of(timer, struct dial, timer);

    dial_end(dial, -dial->cause);
}

static struct dial *dial_create(struct handshake *handshake, int fd, void (*ready)(struct watch *))
{
    struct dial *dial = allocate(sizeof(*dial));

    dial->handshake = handshake;
    dial->watch = (struct watch){ handshake->step->loop, fd, .ready = ready };
    dial->timer = (struct timer){ handshake->step->loop, .due = dial_expire };
    dial->cause = ETIMEDOUT;
    return dial;
}

static void dialer_ready(struct watch *watch)
{
    struct dial *dial = container_of(watch, struct dial, watch);
    const struct transcript *said = &dial->transcript;
    bool hello_sent = dial->known >= HELLO_AT;
    int result = transcript_receive(dial, hello_sent ? sizeof(*said) : HELLO_AT);

    dial->connected = true;
    watch_for(watch, EPOLLIN);
    if (result < 0) {
        dial_end(dial, result);
    } else if (result > 0 && hello_sent) {
        bool holds = transcript_is_proved(dial, REPLY_PROOF_AT) && said->reply <= REPLY_ENDED;

        dial_end(dial, holds ? (int)said->reply : -EACCES);
    } else if (result > 0 && !transcript_send_proved(dial, HELLO_PROOF_AT)) {
        dial_end(dial, -ECONNRESET);
    }
}

void dial_start(struct handshake *handshake, struct dial **handle, struct hello hello,
                uint32_t timeout_ms, dial_callback *done, void *context)
{
    struct dial *dial = *handle = dial_create(handshake, -1, dialer_ready);

    hello.from_node = handshake->step->node;
    dial->transcript.hello = hello;
    dial->timeout_ms = timeout_ms;
    dial->done = done;
    dial->context = context;
    dial->handle = handle;
    dial_connect(dial);
}

bool dial_is_connected(const struct dial *dial)
{
    return dial && dial->connected;
}

int dial_withdraw(struct dial *dial)
{
    bool accepted = dial && dial->known >= REPLY_AT;

    /* After this the kernel acknowledges nothing more. */
    if (accepted)
        shutdown(dial->watch.fd, SHUT_RDWR);
    accepted = accepted && transcript_receive(dial, sizeof(dial->transcript)) > 0 &&
               transcript_is_proved(dial, REPLY_PROOF_AT) &&
               dial->transcript.reply == REPLY_ACCEPTED;
    int fd = accepted ? dial_detach(dial) : -1;

    dial_cancel(dial);
    return fd;
}

/* A dialer sends nothing more before the reply, unless it has withdrawn. */
static bool dialer_waits(const struct dial *dial)
{
    return recv(dial->watch.fd, &(char){ 0 }, 1, MSG_PEEK) < 0 && errno == EAGAIN;
}

static void hello_answer(struct dial *dial)
{
    const struct step *step = dial->handshake->step;
    const struct hello hello = dial->transcript.hello;
    const struct service *service = &dial->handshake->services[hello.purpose % PURPOSE_COUNT];
    bool has_plan = step->plan.node_map.nodeinfos;
    int fd = -1;

    /* In the tree, only a parent dials a node with a higher number. */
    if (!has_plan && !(hello.purpose == PURPOSE_TREE && hello.from_node < hello.to_node)) {
        watch_for(&dial->watch, 0);
        return;
    }
    if (transcript_is_proved(dial, HELLO_PROOF_AT) && hello.purpose < PURPOSE_COUNT &&
        service->adopt && dialer_waits(dial)) {
        if (has_plan && hello.to_node != (uint32_t)step->node)
            dial->transcript.reply = REPLY_ENDED;
        else if (service->check)
            dial->transcript.reply = service->check(service->context, &hello);
        if (transcript_send_proved(dial, REPLY_PROOF_AT) &&
            dial->transcript.reply == REPLY_ACCEPTED)
            fd = dial_detach(dial);
    }
    dial_cancel(dial);
    if (fd >= 0)
        service->adopt(service->context, &hello, fd);
}

static void pending_ready(struct watch *watch)
{
    struct dial *dial = container_of(watch, struct dial, watch);
    int result = dial->known == REPLY_AT ? 1 : transcript_receive(dial, REPLY_AT);

    if (result > 0)
        hello_answer(dial);
    else if (result < 0)
        dial_cancel(dial);
}

static void pending_evict(struct pending *pending)
{
    dial_cancel(container_of(pending, struct dial, pending));
}

static void pending_accepted(struct acceptor *acceptor, int fd)
{
    struct dial *dial =
        dial_create(container_of(acceptor, struct handshake, acceptor), fd, pending_ready);

    listener_add(&acceptor->listener, &dial->pending);
    randombytes_buf(dial->transcript.challenge, sizeof(dial->transcript.challenge));
    timer_set(&dial->timer, PENDING_TIMEOUT_MS);
    watch_for(&dial->watch, EPOLLIN);
    if (!transcript_send(dial, HELLO_AT))
        dial_cancel(dial);
}

void handshake_listen(struct handshake *handshake, int listener, const uint8_t *parent_key)
{
    struct pending *pending;

    if (parent_key)
        key_derive(handshake, &handshake->with_parent, parent_key);
    if (!handshake->acceptor.watch.loop)
        acceptor_start(&handshake->acceptor, handshake->step->loop, listener);
    /* Resume the hellos that had to wait. Their sockets are writable, so each fires at once. */
    TAILQ_FOREACH (pending, &handshake->acceptor.listener.pending, others) {
        struct dial *dial = container_of(pending, struct dial, pending);

        if (dial->known == REPLY_AT)
            watch_for(&dial->watch, EPOLLOUT);
    }
}

void handshake_init(struct handshake *handshake, const struct step *step)
{
    struct rlimit files;

    getrlimit(RLIMIT_NOFILE, &files);
    *handshake = (struct handshake){ step, .acceptor.accepted = pending_accepted };
    handshake->acceptor.listener.evict = pending_evict;
    handshake->acceptor.listener.limit =
        files.rlim_cur / 4 < MAX_PENDING ? (int)(files.rlim_cur / 4) : MAX_PENDING;
    crypto_box_keypair(handshake->public_key, handshake->secret_key);
}
