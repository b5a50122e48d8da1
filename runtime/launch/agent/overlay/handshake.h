/* The handshake that authenticates every connection between agents.
 *
 * Each agent makes a key pair for the step, and its node info carries the public half. Any two
 * agents then share a key that has never travelled, and that no third one knows.
 *
 * The acceptor sends a random challenge. The dialer answers with a hello, which says what the
 * connection is for, a nonce of its own, and a proof. The acceptor checks the hello, and sends a
 * reply and a proof. Each proof (proto/wire.h) covers everything before it, so each end shows that
 * it knows the pair's key. */
#pragma once

#include "launch/agent/step.h"
#include "proto/wire.h"

enum purpose {
    PURPOSE_PROBE,
    PURPOSE_TREE,
    PURPOSE_LINK,
    PURPOSE_RELAY,
    PURPOSE_STORE,
    PURPOSE_PROFILE,
    PURPOSE_COUNT
};

enum reply {
    REPLY_ACCEPTED,
    REPLY_DUPLICATE, /* there is such a connection, or one is coming the other way */
    REPLY_BUSY,      /* dial again later */
    REPLY_ENDED,     /* the rank has gone */
};

struct hello {
    uint32_t purpose, rail;
    uint32_t from_node, to_node;
    uint32_t epoch, from_rank, to_rank; /* of a link */
    uint16_t lane;                      /* the rail on which the link belongs */
    uint8_t cautious;                   /* the link sends only small packets */
    uint8_t retired;                    /* the dialer's program has ended */
    uint32_t failures;                  /* the dialer's count: see struct tree */
};

/* Every byte of the handshake, in order. */
struct transcript {
    uint8_t challenge[16];
    struct hello hello;
    uint8_t nonce[16];
    uint8_t hello_proof[PROOF_BYTES];
    uint32_t reply;
    uint8_t reply_proof[PROOF_BYTES];
};

_Static_assert(sizeof(struct transcript) == 104, "the handshake's format changed");

/* The module that takes the authenticated connections of one purpose. */
struct service {
    void *context;
    enum reply (*check)(void *context, const struct hello *hello); /* NULL accepts all */
    void (*adopt)(void *context, const struct hello *hello, int fd);
};

struct shared_key {
    bool known;
    uint8_t bytes[KEY_BYTES];
};

struct handshake {
    const struct step *step;
    struct service services[PURPOSE_COUNT]; /* each module enters its own */
    uint8_t public_key[KEY_BYTES], secret_key[KEY_BYTES];
    struct shared_key with_parent, *with_node; /* the latter are derived on first use */
    struct acceptor acceptor;
};

void handshake_init(struct handshake *handshake, const struct step *step);

/* Begins to accept on `listener`. Before the node infos have come, only the parent that brings them
 * is answered, and `parent_key` is its public key. Call this again with NULL afterwards, to answer
 * the connections that wait. */
void handshake_listen(struct handshake *handshake, int listener, const uint8_t *parent_key);

struct dial;

/* `fd` is -1 unless `reply` is REPLY_ACCEPTED. A `reply` below 0 is a negated errno. */
typedef void dial_callback(void *context, int fd, int reply);

/* Connects to the hello's `to_node` over its `rail`. Never calls back before it has returned. A
 * timeout of 0 is none.
 * `*handle` points to the dial while it lasts, and is NULL again once it has ended or is cancelled.
 */
void dial_start(struct handshake *handshake, struct dial **handle, struct hello hello,
                uint32_t timeout_ms, dial_callback *done, void *context);

/* Whether the peer's kernel has answered, so that the path works. Accepts NULL. */
bool dial_is_connected(const struct dial *dial);

/* Cancels the dial. If the peer has accepted it already, and may have written to it, returns its
 * socket, shut down; otherwise -1. Accepts NULL. */
int dial_withdraw(struct dial *dial);

/* Accepts NULL. */
void dial_cancel(struct dial *dial);
