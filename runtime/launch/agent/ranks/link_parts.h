/* Private to link*.c: the state of a link, and what those files call in each other. */
#pragma once

#include "launch/agent/ranks/link.h"
#include "proto/stream.h"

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

    /* While it is open, and the first two also while it is dialled. */
    int rail;
    bool cautious, dialled, finished;
    struct watch watch; /* its fd is -1 otherwise */
    uint64_t traffic_at_open, traffic;

    /* While it is closed. */
    bool waiting, preconnecting, last_round;
    bool closed_by_peer, only_refused; /* the second: in this round of all rails */
    struct dial *dial;
    struct timer timer; /* for the dial, or for the next */
    uint64_t tried;
    int rounds, busy_replies, cause;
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
bool rank_may_get_link(const struct link *link);
bool descriptor_make_room(struct links *links);

/* link_dial.c */
void link_dials_init(struct links *links);
void link_pursue(struct link *link);
void link_stop_dialling(struct link *link);
void link_turn(struct timer *timer);
