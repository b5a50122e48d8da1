/* The plugin's one thread, which looks after connections while NCCL does not call. It runs
 * callbacks for descriptors (watches) and ten times a second for tickers, and sleeps while there is
 * no ticker. The library is linked with -z nodelete, so dlclose() leaves the thread its code.
 *
 * One lock guards all of the plugin but the flows, and is taken before a flow's. Callbacks run
 * under it, and the callers of these functions hold it. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>

#include "util/listener.h"

struct net_watch {
    int fd;
    void (*ready)(struct net_watch *watch, uint32_t events);
    uint32_t events; /* 0 while it is not watched */
};

struct net_ticker {
    void (*tick)(struct net_ticker *ticker); /* may stop and free this ticker, but no other */
    atomic_bool running;                     /* may be read without the lock */
    bool delays_exit;                        /* exit() waits for it, for the peer timeout at most */
    LIST_ENTRY(net_ticker) others;
};

extern pthread_mutex_t net_lock;

/* Does nothing if the thread runs already. False with errno. */
bool net_monitor_start(void);

/* Runs the callbacks for one ready descriptor. False if there is none. */
bool net_monitor_dispatch(void);

/* 0 ends the watch. False with errno, but only when it begins. */
bool net_watch_for(struct net_watch *watch, uint32_t events);

/* Both may be repeated. */
void net_ticker_start(struct net_ticker *ticker);
void net_ticker_stop(struct net_ticker *ticker);
