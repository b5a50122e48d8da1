/* The handshake that authenticates every connection between agents.
 *
 * The acceptor sends a random challenge. The dialer answers with a greeting, which says what the
 * connection is for, a nonce of its own, and a proof. The acceptor checks the greeting, and
 * sends a reply and a proof. A proof is a hash of everything before it, keyed with the pair's
 * shared key (keys.h), so each end shows that it knows the key. */
#pragma once

#include "launch/agent/agent.h"

enum purpose {
    PURPOSE_PROBE,
    PURPOSE_TREE,
    PURPOSE_LINK,
    PURPOSE_NODEINFOS,
    PURPOSE_COUNT
};

enum reply {
    REPLY_ACCEPTED,
    REPLY_DUPLICATE, /* there is such a connection, or one is coming the other way */
    REPLY_ENDED,     /* the rank has gone */
};

struct greeting {
    uint32_t purpose, rail;
    uint32_t from_node, to_node;
    uint32_t epoch, from_rank, to_rank; /* of a link */
    uint32_t reserved;
};

struct dial;

/* `fd` is -1 unless `reply` is REPLY_ACCEPTED. A `reply` below 0 is a negated errno. The dial
 * has been freed by then. */
typedef void dial_callback(void *context, int fd, int reply);

/* `fd` is connecting, or is -1 with errno set. Never calls back before it has returned. */
struct dial *dial_start(int fd, const struct greeting *greeting, int timeout_ms,
                        dial_callback *done, void *context);

/* Whether the peer's kernel has answered, so that the path works. */
bool dial_is_connected(const struct dial *dial);

/* Accepts NULL. */
void dial_cancel(struct dial *dial);

struct acceptor {
    enum reply (*check)(const struct greeting *greeting);
    void (*adopt)(const struct greeting *greeting, int fd);
};

/* Begins to accept. `acceptors` has an entry for each purpose. Before the node infos have come,
 * only the parent that brings them is answered; call this again afterwards, to answer the
 * connections that wait. */
void handshake_listen(int listener, const struct acceptor *acceptors);
