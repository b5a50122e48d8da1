/* Private to the TCP transport: the state of lanes and endpoints that its files share. */
#pragma once

#include "transport/tcp/stripe.h"
#include "transport/tcp/tcp.h"

enum {
    TCP_STAGING_BYTES = 256 << 10,
    TCP_MAX_FRAGMENT_BYTES = 1 << 20
};

/* The fragment that is being written. */
struct lane_output {
    bool busy;
    struct frame frame;
    size_t written; /* of frame and payload together */
    const char *payload;
    struct outgoing *owner; /* NULL once cancelled; `payload` is then the lane's own copy */
};

/* The fragment that is being read. Its offset and length move on as pieces are delivered. */
struct lane_input {
    struct frame frame;
    size_t held_bytes; /* less than a frame header, or less than an element */
    char held[sizeof(struct frame)];
};

struct tcp_lane {
    struct watcher watcher;
    struct tcp_endpoint *endpoint;
    struct stream stream;
    int rail;
    enum link_need asked; /* since the last link came */
    bool open;            /* it has a link, until that has been read to its end */
    bool writable, watching_output;
    bool displaced; /* the link is not on the lane's own rail, or sends only small packets */
    struct lane_output output;
    struct lane_input input;
    struct rail_rate rate;
};

struct tcp_endpoint {
    struct endpoint endpoint;
    struct tcp *tcp;
    struct outgoing_queue queue;
    struct tcp_lane *primary; /* carries all ordered messages */
    struct tcp_lane *latest;  /* where the last fragment came in */
    int lane_count;
    unsigned stripes;
    bool measuring, ended, broken;
    LIST_ENTRY(tcp_endpoint) all, measured;
    struct tcp_lane lanes[];
};

struct tcp {
    struct transport transport;
    const struct transport_host *host;
    int epoll_fd;
    struct stream_pool pool;
    unsigned polls;
    struct tcp_endpoint *expected;
    int64_t measured_ns;
    LIST_HEAD(, tcp_endpoint) endpoints, measured;
    char staging[TCP_STAGING_BYTES];
};

/* tcp.c */
void tcp_lane_ask(struct tcp_lane *lane, enum link_need need);
void tcp_lane_close(struct tcp_lane *lane, int cause);
void tcp_endpoint_break(struct tcp_endpoint *endpoint, const char *cause);
void tcp_lane_watch_output(struct tcp_lane *lane, bool wanted);

/* tcp_send.c */
bool tcp_send(struct endpoint *endpoint, struct outgoing *outgoing);
void tcp_cancel(struct endpoint *endpoint, struct outgoing *outgoing);
void tcp_lane_writable(struct tcp_lane *lane);
void endpoint_pump(struct tcp_endpoint *endpoint);
/* Measures the lanes with a backlog. True if the next call is due within a millisecond. */
bool tcp_measure(struct tcp *tcp);

/* tcp_receive.c: true if anything moved. */
bool tcp_lane_read(struct tcp_lane *lane);
