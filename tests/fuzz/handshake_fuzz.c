/* Either end of the handshake, against a peer that says what it likes. The peer works the proofs
 * out for itself, and nothing may be believed without the right one. */
#include <sodium.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "launch/agent/overlay/handshake.h"
#include "launch/agent/overlay/route.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/stepped_loop.h"

enum action {
    CALL,   /* the peer dials */
    ANSWER, /* the peer is dialled */
    SAY,
    PROVE,
    HANG_UP,
    NODEINFOS_COME,
    CROWD,
    WAIT,
    ACTION_COUNT
};

enum {
    NODE_COUNT = 3,
    PARENT = 0,
    SELF = 1,
    CROWD_SIZE = 2,
    HELLO_AT = offsetof(struct transcript, hello),
    REPLY_AT = offsetof(struct transcript, reply),
    PROOF_AT = offsetof(struct transcript, hello_proof),
    REPLY_PROOF_AT = offsetof(struct transcript, reply_proof)
};

static struct step step;
static struct handshake handshake, fresh;
static struct nodeinfo nodeinfos[NODE_COUNT];
static uint8_t keys[NODE_COUNT][KEY_BYTES]; /* that each node shares with the agent */
static const struct hello own_hello = { PURPOSE_LINK, .to_node = 2 };
static int listening, dials_open, dialled_fd = -1;
static struct dial *own_dial;
static bool joined;

static struct {
    int fd;
    bool calls;
    struct transcript transcript;
    size_t said, heard;
} peer;

static void proof_seed(bool right)
{
    seed_append_record(right ? PROVE : SAY, "a made-up proof.", right ? 0 : PROOF_BYTES);
    seed_append_record(SAY, "the ranks'", 10);
}

static void both_ends_seed(uint32_t number, bool right)
{
    struct hello hello = { .purpose = number,
                           .rail = number == PURPOSE_LINK,
                           .from_node = number == PURPOSE_TREE ? PARENT : 2,
                           .to_node = SELF };

    seed_append_record(CALL, NULL, 0);
    seed_append_record(SAY, &hello, sizeof(hello));
    seed_append_record(SAY, "a nonce, in full", 16);
    proof_seed(right);
    seed_append_record(NODEINFOS_COME, NULL, 0);
    seed_append_record(CROWD, NULL, 0);
    seed_append_record(WAIT, NULL, 0);
    seed_end();
    seed_append_record(NODEINFOS_COME, NULL, 0);
    seed_append_record(ANSWER, NULL, 0);
    seed_append_record(SAY, "the challenge...", 16);
    seed_append_record(SAY, &number, sizeof(number));
    proof_seed(right);
    seed_end();
}

/* Each purpose and each reply, and one beyond. */
void fuzz_seeds(void)
{
    for (uint32_t number = 0; number <= PURPOSE_COUNT; number++) {
        both_ends_seed(number, true);
        both_ends_seed(number, false);
    }
}

/* Only the first attempt of a dial gets through. */
int route_connect(const struct step *of, int node, int rail, uint16_t port, bool cautious)
{
    int fd = dialled_fd;

    assert(of == &step && node == (int)own_hello.to_node && !rail && !port && !cautious);
    dialled_fd = -1;
    errno = ECONNREFUSED;
    return fd;
}

/* Puts the next byte of one end in its place in the transcript. */
static void byte_note(bool of_dialer, size_t *count, uint8_t byte)
{
    size_t at = of_dialer           ? HELLO_AT + *count
                : *count < HELLO_AT ? *count
                                    : REPLY_AT - HELLO_AT + *count;

    if (at < (of_dialer ? REPLY_AT : sizeof(peer.transcript)))
        ((uint8_t *)&peer.transcript)[at] = byte;
    ++*count;
}

static void peer_say(const uint8_t *data, size_t size)
{
    ssize_t bytes = send(peer.fd, data, size, MSG_NOSIGNAL);

    for (ssize_t i = 0; i < bytes; i++)
        byte_note(peer.calls, &peer.said, data[i]);
}

static void peer_hear(void)
{
    uint8_t data[sizeof(peer.transcript)];
    ssize_t bytes = recv(peer.fd, data, sizeof(data), 0);

    for (ssize_t i = 0; i < bytes; i++)
        byte_note(!peer.calls, &peer.heard, data[i]);
}

static void peer_proof(size_t at, uint8_t proof[PROOF_BYTES])
{
    const struct hello *hello = &peer.transcript.hello;
    uint32_t kind = (uint32_t)at, node = !peer.calls ? own_hello.to_node
                                         : step.plan.node_map.nodeinfos
                                             ? hello->from_node % NODE_COUNT
                                             : PARENT;
    uint8_t covered[sizeof(kind) + sizeof(peer.transcript)];

    memcpy(mempcpy(covered, &kind, sizeof(kind)), &peer.transcript, at);
    crypto_generichash(proof, PROOF_BYTES, covered, sizeof(kind) + at, keys[node], KEY_BYTES);
}

static bool is_proven(size_t at)
{
    uint8_t proof[PROOF_BYTES];

    peer_proof(at, proof);
    return memcmp(proof, (uint8_t *)&peer.transcript + at, PROOF_BYTES) == 0;
}

/* What follows the handshake must still be there for the ranks. */
static void connection_take(int fd, size_t consumed)
{
    int waiting;

    peer_hear();
    assert(is_proven(PROOF_AT) && is_proven(REPLY_PROOF_AT));
    assert(peer.transcript.reply == REPLY_ACCEPTED);
    assert(ioctl(fd, FIONREAD, &waiting) == 0 && consumed + waiting == peer.said);
    close(fd);
    joined = true;
}

static enum reply check(void *context, const struct hello *hello)
{
    assert(context == &step);
    assert(peer.calls && is_proven(PROOF_AT));
    assert(memcmp(hello, &peer.transcript.hello, sizeof(*hello)) == 0);
    assert(step.plan.node_map.nodeinfos ? hello->from_node < NODE_COUNT && hello->to_node == SELF
                                        : hello->purpose == PURPOSE_TREE);
    return hello->rail % (REPLY_ENDED + 1);
}

static void adopt(void *context, const struct hello *hello, int fd)
{
    assert(check(context, hello) == REPLY_ACCEPTED);
    connection_take(fd, REPLY_AT - HELLO_AT);
}

static void dialled(void *context, int fd, int reply)
{
    (void)context;
    assert(dials_open-- == 1 && !own_dial && reply <= REPLY_ENDED);
    assert((fd >= 0) == (reply == REPLY_ACCEPTED));
    peer_hear();
    assert(reply < 0 || is_proven(REPLY_PROOF_AT));
    if (fd >= 0)
        connection_take(fd, sizeof(peer.transcript) - (REPLY_AT - HELLO_AT));
}

/* A hello that waits for the node infos does not notice, so its timer must end it. */
static void peer_hang_up(void)
{
    if (peer.fd >= 0)
        close(peer.fd);
    peer.fd = -1;
    loop_drain();
    loop_skip();
    assert(dials_open == 0 && handshake.acceptor.listener.count == 0);
    memset(&peer, 0, sizeof(peer));
    peer.fd = -1;
}

static void crowd_pass(void)
{
    int crowd[CROWD_SIZE + 1];

    for (int i = 0; i <= CROWD_SIZE; i++)
        crowd[i] = local_connect();
    assert(handshake.acceptor.listener.count == CROWD_SIZE);
    for (int i = 0; i <= CROWD_SIZE; i++)
        close(crowd[i]);
}

static bool action_take(struct record record)
{
    static const struct nodeinfo *all[NODE_COUNT] = { &nodeinfos[0], &nodeinfos[1], &nodeinfos[2] };
    enum action action = record.kind % ACTION_COUNT;
    uint8_t proof[PROOF_BYTES];

    if (action == CALL || action == ANSWER || action == HANG_UP)
        peer_hang_up();
    if (action == CALL) {
        peer.calls = true;
        peer.fd = local_connect();
    } else if (action == ANSWER && step.plan.node_map.nodeinfos) {
        dials_open++;
        dialled_fd = socket_pair(&peer.fd);
        dial_start(&handshake, &own_dial, own_hello, 1000, dialled, NULL);
    } else if (action == SAY) {
        peer_say(record.data, record.size);
    } else if (action == PROVE) {
        peer_proof(peer.calls ? PROOF_AT : REPLY_PROOF_AT, proof);
        peer_say(proof, sizeof(proof));
    } else if (action == NODEINFOS_COME) {
        step.plan.node_map = (struct node_map){ NODE_COUNT, NODE_COUNT, all };
        step.node = SELF;
        handshake_listen(&handshake, listening, NULL);
    } else if (action == CROWD) {
        crowd_pass();
    } else if (action == WAIT) {
        loop_skip();
    }
    loop_drain();
    peer_hear();
    return joined;
}

/* The keys are made once, because that is slow. */
static void agent_make(void)
{
    static struct shared_key derived[NODE_COUNT];
    uint8_t secret[KEY_BYTES];

    if (sodium_init() < 0)
        abort();
    listening = local_listen();
    handshake_init(&fresh, &step);
    fresh.acceptor.listener.limit = CROWD_SIZE;
    fresh.with_node = derived;
    for (int purpose = 0; purpose < PURPOSE_COUNT; purpose++)
        fresh.services[purpose] = (struct service){ &step, check, adopt };
    for (int node = 0; node < NODE_COUNT; node++) {
        crypto_box_keypair(nodeinfos[node].public_key, secret);
        assert(crypto_box_beforenm(keys[node], fresh.public_key, secret) == 0);
    }
}

bool fuzz_input(void *data, size_t size)
{
    step = (struct step){ .loop = loop_reset() };
    if (!listening)
        agent_make();
    handshake = fresh;
    peer.fd = -1;
    joined = false;
    handshake_listen(&handshake, listening, nodeinfos[PARENT].public_key);
    records_each(data, size, action_take);
    peer_hang_up();
    watch_for(&handshake.acceptor.watch, 0);
    return joined;
}
