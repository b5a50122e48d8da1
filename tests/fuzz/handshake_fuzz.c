/* Either end of the handshake, against a peer that says what it likes. The peer works the proofs
 * out for itself, and nothing may be believed without the right one. */
#include "launch/agent/overlay/handshake.c" /* NOLINT(bugprone-suspicious-include): its state must be reset */

#include <sys/ioctl.h>
#include <sys/un.h>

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
    PARENT = NODE_COUNT,
    CROWD_SIZE = 2,
    PROOF_AT = offsetof(struct transcript, greeting_proof),
    REPLY_PROOF_AT = offsetof(struct transcript, reply_proof)
};

struct agent agent;

static const uint8_t keys[NODE_COUNT + 1][KEY_BYTES] = { { 1 }, { 2 }, { 3 }, { 4 } };
static const struct greeting own_greeting = { PURPOSE_LINK, .to_node = 1 };
static struct sockaddr_un address = { .sun_family = AF_UNIX };
static socklen_t address_bytes = sizeof(address);
static int listening, dials_open;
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
    struct greeting greeting = { .purpose = number,
                                 .rail = number == PURPOSE_TREE,
                                 .from_node = 2 };

    seed_append_record(CALL, NULL, 0);
    seed_append_record(SAY, &greeting, sizeof(greeting));
    seed_append_record(SAY, "a nonce, in full", NONCE_BYTES);
    proof_seed(right);
    seed_append_record(NODEINFOS_COME, NULL, 0);
    seed_append_record(CROWD, NULL, 0);
    seed_append_record(WAIT, NULL, 0);
    seed_end();
    seed_append_record(NODEINFOS_COME, NULL, 0);
    seed_append_record(ANSWER, NULL, 0);
    seed_append_record(SAY, "the challenge...", NONCE_BYTES);
    seed_append_record(SAY, &number, sizeof(number));
    proof_seed(right);
    seed_end();
}

/* Each purpose and each verdict, and one beyond. */
void fuzz_seeds(void)
{
    for (uint32_t number = 0; number <= PURPOSE_COUNT; number++) {
        both_ends_seed(number, true);
        both_ends_seed(number, false);
    }
}

const uint8_t *keys_with_parent(void)
{
    return keys[PARENT];
}

const uint8_t *keys_with_node(uint32_t node)
{
    return agent.step_plan.node_map.nodeinfos && node < NODE_COUNT ? keys[node] : NULL;
}

void socket_tune(int fd)
{
    assert(fd >= 0);
}

/* Puts the next byte of one end in its place in the transcript. */
static void byte_note(bool of_dialer, size_t *count, uint8_t byte)
{
    size_t at = of_dialer              ? GREETING_AT + *count
                : *count < GREETING_AT ? *count
                                       : REPLY_AT - GREETING_AT + *count;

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
    const struct greeting *greeting = &peer.transcript.greeting;
    uint32_t node = !peer.calls                              ? own_greeting.to_node
                    : greeting->purpose == PURPOSE_NODEINFOS ? PARENT
                                                             : greeting->from_node % NODE_COUNT;

    crypto_generichash(proof, PROOF_BYTES, (uint8_t *)&peer.transcript, at, keys[node], KEY_BYTES);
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

static enum reply check(const struct greeting *greeting)
{
    assert(peer.calls && is_proven(PROOF_AT));
    assert(memcmp(greeting, &peer.transcript.greeting, sizeof(*greeting)) == 0);
    assert(greeting->purpose == PURPOSE_NODEINFOS ||
           (agent.step_plan.node_map.nodeinfos && greeting->from_node < NODE_COUNT));
    return greeting->rail % (REPLY_ENDED + 1);
}

static void adopt(const struct greeting *greeting, int fd)
{
    assert(check(greeting) == REPLY_ACCEPTED);
    connection_take(fd, REPLY_AT - GREETING_AT);
}

static void dialled(void *context, int fd, int reply)
{
    (void)context;
    assert(dials_open-- == 1 && reply <= REPLY_ENDED);
    assert((fd >= 0) == (reply == REPLY_ACCEPTED));
    peer_hear();
    assert(reply < 0 || is_proven(REPLY_PROOF_AT));
    if (fd >= 0)
        connection_take(fd, sizeof(peer.transcript) - (REPLY_AT - GREETING_AT));
}

static void listen_again(void)
{
    static const struct acceptor table[PURPOSE_COUNT] = {
        { check, adopt }, { check, adopt }, { check, adopt }, { check, adopt }
    };

    handshake_listen(listening, table);
    stranger_limit = CROWD_SIZE;
}

static int call(void)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);

    if (connect(fd, (struct sockaddr *)&address, address_bytes) < 0)
        abort();
    loop_drain();
    return fd;
}

/* A greeting that waits for the node infos does not notice, so its timer must end it. */
static void peer_hang_up(void)
{
    if (peer.fd >= 0)
        close(peer.fd);
    peer.fd = -1;
    loop_drain();
    loop_skip();
    assert(dials_open == 0 && stranger_count == 0);
    memset(&peer, 0, sizeof(peer));
    peer.fd = -1;
}

static void crowd_pass(void)
{
    int crowd[CROWD_SIZE + 1];

    for (int i = 0; i <= CROWD_SIZE; i++)
        crowd[i] = call();
    assert(stranger_count == CROWD_SIZE);
    for (int i = 0; i <= CROWD_SIZE; i++)
        close(crowd[i]);
}

static bool action_take(struct record record)
{
    static const struct nodeinfo *nodeinfos[NODE_COUNT];
    enum action action = record.kind % ACTION_COUNT;
    uint8_t proof[PROOF_BYTES];

    if (action == CALL || action == ANSWER || action == HANG_UP)
        peer_hang_up();
    if (action == CALL) {
        peer.calls = true;
        peer.fd = call();
    } else if (action == ANSWER && agent.step_plan.node_map.nodeinfos) {
        dials_open++;
        dial_start(socket_pair(&peer.fd), &own_greeting, 1000, dialled, NULL);
    } else if (action == SAY) {
        peer_say(record.data, record.size);
    } else if (action == PROVE) {
        peer_proof(peer.calls ? PROOF_AT : REPLY_PROOF_AT, proof);
        peer_say(proof, sizeof(proof));
    } else if (action == NODEINFOS_COME) {
        agent.step_plan.node_map.nodeinfos = nodeinfos;
        listen_again();
    } else if (action == CROWD) {
        crowd_pass();
    } else if (action == WAIT) {
        loop_skip();
    }
    loop_drain();
    peer_hear();
    return joined;
}

/* The kernel picks an unused name for it. */
static void listener_open(void)
{
    struct sockaddr *name = (struct sockaddr *)&address;

    listening = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (sodium_init() < 0 || listening < 0 || bind(listening, name, sizeof(sa_family_t)) < 0 ||
        listen(listening, 1) < 0 || getsockname(listening, name, &address_bytes) < 0)
        abort();
}

bool fuzz_input(void *data, size_t size)
{
    loop_reset();
    if (!listening)
        listener_open();
    agent.step_plan.node_map.nodeinfos = NULL;
    peer.fd = -1;
    joined = false;
    listen_again();
    records_each(data, size, action_take);
    peer_hang_up();
    return joined;
}
