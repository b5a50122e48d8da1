/* Both ends of the handshake between agents, and the listener for other agents' connections. */
#include "launch/agent/overlay/handshake.h"

#include <sodium.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "launch/agent/overlay/keys.h"
#include "launch/agent/overlay/route.h"

enum {
    NONCE_BYTES = 16,
    PROOF_BYTES = 16,
    STRANGER_TIMEOUT_MS = 30000,
    MAX_STRANGERS = 4096,
    ACCEPT_PAUSE_MS = 50,
};

/* Every byte of the handshake, in order. A proof covers all before it. */
struct transcript {
    uint8_t challenge[NONCE_BYTES];
    struct greeting greeting;
    uint8_t nonce[NONCE_BYTES];
    uint8_t greeting_proof[PROOF_BYTES];
    uint32_t reply;
    uint8_t reply_proof[PROOF_BYTES];
};

_Static_assert(sizeof(struct transcript) == 100, "the handshake's format changed");

enum {
    GREETING_AT = offsetof(struct transcript, greeting),
    REPLY_AT = offsetof(struct transcript, reply),
};

/* Either end of a handshake. */
struct dial {
    struct watch watch;
    struct timer timer;
    struct transcript transcript;
    size_t known; /* bytes of the transcript sent or received so far */
    bool connected;
    int cause;
    dial_callback *done; /* NULL on the accepting end */
    void *context;
    TAILQ_ENTRY(dial) strangers;
};

static TAILQ_HEAD(, dial) strangers = TAILQ_HEAD_INITIALIZER(strangers);
static int stranger_count, stranger_limit;
static const struct acceptor *acceptors;

/* The key shared with the other end. NULL if that end is no node of the step. */
static const uint8_t *key_of(const struct dial *dial)
{
    const struct greeting *greeting = &dial->transcript.greeting;

    if (!dial->done && greeting->purpose == PURPOSE_NODEINFOS)
        return keys_with_parent();
    return keys_with_node(dial->done ? greeting->to_node : greeting->from_node);
}

static bool proof_make(const struct dial *dial, const uint8_t *field, uint8_t *proof)
{
    const uint8_t *key = key_of(dial), *start = (const uint8_t *)&dial->transcript;

    return key && crypto_generichash(proof, PROOF_BYTES, start, field - start, key, KEY_BYTES) == 0;
}

static bool proof_holds(const struct dial *dial, const uint8_t *field)
{
    uint8_t expected[PROOF_BYTES];

    return proof_make(dial, field, expected) && sodium_memcmp(expected, field, PROOF_BYTES) == 0;
}

/* A fresh socket always has room for this little. */
static bool transcript_send(struct dial *dial, size_t end)
{
    size_t start = dial->known;

    dial->known = end;
    return send(dial->watch.fd, (char *)&dial->transcript + start, end - start, MSG_NOSIGNAL) ==
           (ssize_t)(end - start);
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
    if (!dial->done) {
        TAILQ_REMOVE(&strangers, dial, strangers);
        stranger_count--;
    }
    timer_clear(&dial->timer);
    watch_close(&dial->watch);
    free(dial);
}

static int dial_release(struct dial *dial)
{
    int fd = dial->watch.fd;

    watch_for(&dial->watch, 0);
    dial->watch.fd = -1;
    socket_tune(fd);
    return fd;
}

static void dial_end(struct dial *dial, int reply)
{
    dial_callback *done = dial->done;
    void *context = dial->context;
    int fd = reply == REPLY_ACCEPTED ? dial_release(dial) : -1;

    dial_cancel(dial);
    if (done)
        done(context, fd, reply);
}

static void dial_expire(struct timer *timer)
{
    struct dial *dial = container_of(timer, struct dial, timer);

    dial_end(dial, -dial->cause);
}

static void dialer_ready(struct watch *watch, uint32_t events)
{
    struct dial *dial = container_of(watch, struct dial, watch);
    struct transcript *said = &dial->transcript;
    bool greeted = dial->known >= GREETING_AT;
    int result = transcript_receive(dial, greeted ? sizeof(*said) : GREETING_AT);

    (void)events;
    dial->connected = true;
    watch_for(watch, EPOLLIN);
    if (result < 0) {
        dial_end(dial, result);
    } else if (result > 0 && greeted) {
        bool holds = proof_holds(dial, said->reply_proof) && said->reply <= REPLY_ENDED;

        dial_end(dial, holds ? (int)said->reply : -EACCES);
    } else if (result > 0) {
        proof_make(dial, said->greeting_proof, said->greeting_proof);
        if (!transcript_send(dial, REPLY_AT))
            dial_end(dial, -ECONNRESET);
    }
}

struct dial *dial_start(int fd, const struct greeting *greeting, int timeout_ms,
                        dial_callback *done, void *context)
{
    int cause = fd < 0 ? errno : ETIMEDOUT;
    struct dial *dial = allocate(sizeof(*dial));

    dial->watch = (struct watch){ .fd = fd, .ready = dialer_ready };
    dial->timer.due = dial_expire;
    dial->transcript.greeting = *greeting;
    dial->cause = cause;
    dial->done = done;
    dial->context = context;
    randombytes_buf(dial->transcript.nonce, NONCE_BYTES);
    timer_set(&dial->timer, fd < 0 ? 0 : timeout_ms);
    if (fd >= 0)
        watch_for(&dial->watch, EPOLLIN | EPOLLOUT);
    return dial;
}

bool dial_is_connected(const struct dial *dial)
{
    return dial->connected;
}

static void greeting_answer(struct dial *dial)
{
    struct transcript *said = &dial->transcript;
    struct greeting greeting = said->greeting;
    int fd = -1;

    if (greeting.purpose != PURPOSE_NODEINFOS && !agent.step_plan.node_map.nodeinfos) {
        watch_for(&dial->watch, 0);
        return;
    }
    if (proof_holds(dial, said->greeting_proof) && greeting.purpose < PURPOSE_COUNT) {
        said->reply = acceptors[greeting.purpose].check(&greeting);
        proof_make(dial, said->reply_proof, said->reply_proof);
        if (transcript_send(dial, sizeof(*said)) && said->reply == REPLY_ACCEPTED)
            fd = dial_release(dial);
    }
    dial_cancel(dial);
    if (fd >= 0)
        acceptors[greeting.purpose].adopt(&greeting, fd);
}

static void acceptor_ready(struct watch *watch, uint32_t events)
{
    struct dial *dial = container_of(watch, struct dial, watch);
    int result = dial->known == REPLY_AT ? 1 : transcript_receive(dial, REPLY_AT);

    (void)events;
    if (result > 0)
        greeting_answer(dial);
    else if (result < 0)
        dial_cancel(dial);
}

static void listener_ready(struct watch *watch, uint32_t events);

static struct watch listener = { .ready = listener_ready };

static void listener_resume(struct timer *timer)
{
    (void)timer;
    watch_for(&listener, EPOLLIN);
}

/* The oldest unauthenticated connections (`strangers`) make way for newer ones; a real peer that
 * is dropped dials again. */
static void listener_ready(struct watch *watch, uint32_t events)
{
    static struct timer pause = { .due = listener_resume };
    int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    bool exhausted = fd < 0 && (errno == EMFILE || errno == ENFILE);

    (void)events;
    if (exhausted && stranger_count == 0) {
        watch_for(watch, 0);
        timer_set(&pause, ACCEPT_PAUSE_MS);
    }
    if (exhausted || stranger_count >= stranger_limit)
        dial_cancel(TAILQ_FIRST(&strangers));
    if (fd < 0)
        return;
    struct dial *dial = allocate(sizeof(*dial));

    dial->watch = (struct watch){ .fd = fd, .ready = acceptor_ready };
    dial->timer.due = dial_expire;
    dial->cause = ETIMEDOUT;
    TAILQ_INSERT_TAIL(&strangers, dial, strangers);
    stranger_count++;
    randombytes_buf(dial->transcript.challenge, NONCE_BYTES);
    timer_set(&dial->timer, STRANGER_TIMEOUT_MS);
    watch_for(&dial->watch, EPOLLIN);
    if (!transcript_send(dial, GREETING_AT))
        dial_cancel(dial);
}

void handshake_listen(int fd, const struct acceptor *table)
{
    struct rlimit limit;
    struct dial *dial;

    getrlimit(RLIMIT_NOFILE, &limit);
    stranger_limit = limit.rlim_cur / 4 < MAX_STRANGERS ? (int)(limit.rlim_cur / 4) : MAX_STRANGERS;
    acceptors = table;
    listener.fd = fd;
    watch_for(&listener, EPOLLIN);
    /* Resume the greetings that had to wait. Their sockets are writable, so each fires at once. */
    TAILQ_FOREACH (dial, &strangers, strangers)
        if (dial->known == REPLY_AT)
            watch_for(&dial->watch, EPOLLOUT);
}
