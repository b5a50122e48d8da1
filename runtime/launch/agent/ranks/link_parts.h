/* Private to link*.c: the state of a link, and what those files call in each other. */
#pragma once

#include "launch/agent/ranks/link.h"
#include "proto/stream.h"

enum {
    LINK_PAUSE_MS = 200 /* before dialling again after a failure */
};

struct link_key {
    uint32_t epoch, own_rank, peer_rank, lane;
};

/* A program's pool, which outlives the program for as long as a link needs it. */
struct program_pool {
    struct stream_pool pool;
    int users;
};

/* A socket that its rank has not yet taken. It may hold data, so it stays open until then. */
struct handover {
    TAILQ_ENTRY(handover) others;
    struct link *link;
    struct stream_socket socket;
    bool displaced;
};

/* The agent forgets a link soon after it has neither a socket nor a need for one. */
struct link {
    struct link_key key;
    struct links *links;
    struct rank *rank;
    int node;                          /* the peer's */
    LIST_ENTRY(link) others, siblings; /* among all, and those of the rank's living programs */
    TAILQ_ENTRY(link) queued;          /* among the open or the waiting */
    struct stream_monitor monitor;
    enum link_need need; /* the rank's */
    int untaken;         /* handovers */
    bool retired;        /* its program has ended */
    int64_t changed_ms;  /* when it last opened or closed */
    int64_t failing_ms;  /* for how long it has been needed and has not worked */

    int rail;      /* that it takes, or is being dialled on */
    bool cautious; /* it sends only small packets */

    /* While it is open. */
    struct watch watch; /* its fd is -1 otherwise */
    bool dialled;       /* by this agent */
    bool finished;      /* the socket has been given all, and is shut down for writing */
    uint64_t traffic_at_open, traffic;
    uint64_t sent_at_open; /* the handshake */

    /* While it is closed. A round of dials tries each rail once. */
    bool waiting, preconnecting;
    struct dial *dial;
    struct timer timer; /* ends the dial, or the pause before the next */
    uint64_t tried;     /* the rails of this round so far */
    bool last_round;    /* it began after the peer timeout */
    int rounds, busy_replies;
    int cause; /* the errno of the last failure */
};

static inline int64_t links_now(const struct links *links)
{
    return links->step->loop->clock();
}

static inline bool link_is_needed(struct link *link)
{
    return link->need != LINK_UNNEEDED || stream_has_backlog(&link->monitor);
}

/* link.c */
struct link *link_find(const struct links *links, struct link_key key);
struct link *link_get(struct links *links, struct link_key key, int node);
void link_open(struct link *link, int fd);
void link_close(struct link *link, const char *reason);
void link_give_up(struct link *link, enum message_kind kind, const char *cause);

/* link_budget.c */
int handover_quota(const struct links *links);
bool rank_may_get_link(struct link *link);
bool descriptor_make_room(struct links *links);

/* link_dial.c */
void link_dials_init(struct links *links);
void link_pursue(struct link *link);
void link_stop_dialling(struct link *link);
void link_turn(struct timer *timer);
