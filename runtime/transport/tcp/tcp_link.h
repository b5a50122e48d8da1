/* Private to the TCP transport: the state of links and endpoints that its files share. */
#pragma once

#include "transport/tcp/stripe.h"
#include "transport/tcp/tcp.h"

enum {
    TCP_STAGING_BYTES = 256 << 10,
    TCP_MAX_FRAGMENT_BYTES = 1 << 20
};

enum link_state {
    LINK_UNASKED,
    LINK_WANTED,
    LINK_OPEN,
    LINK_CLOSED,
    LINK_FAILED
};

/* The fragment that is being written. */
struct link_output {
    bool busy;
    struct frame frame;
    size_t written; /* of frame and payload together */
    const char *payload;
    struct outgoing *owner; /* NULL once cancelled; `payload` is then the link's own copy */
};

/* The fragment that is being read. Its offset and length move on as pieces are delivered. */
struct link_input {
    struct frame frame;
    size_t held_bytes; /* less than a frame header, or less than an element */
    char held[sizeof(struct frame)];
};

struct link {
    struct watcher watcher;
    struct tcp_endpoint *endpoint;
    enum link_state state;
    int fd, rail, write_error;
    bool watching_output, unwritable;
    struct link_output output;
    struct link_input input;
    struct rail_rate rate;
};

struct tcp_endpoint {
    struct endpoint endpoint;
    struct tcp *tcp;
    struct outgoing_queue queue;
    struct link *primary; /* the first to open: it carries all ordered messages */
    struct link *latest;  /* where the last fragment came in */
    int link_count;
    unsigned stripes;
    bool all_asked, measuring;
    LIST_ENTRY(tcp_endpoint) all, measured;
    struct link links[];
};

struct tcp {
    struct transport transport;
    const struct transport_host *host;
    int epoll_fd;
    unsigned polls;
    struct tcp_endpoint *expected;
    int64_t measured_ns;
    LIST_HEAD(, tcp_endpoint) endpoints, measured;
    char staging[TCP_STAGING_BYTES];
};

/* tcp.c */
void endpoint_ask_first(struct tcp_endpoint *endpoint);
void endpoint_ask_all(struct tcp_endpoint *endpoint);
void link_close(struct link *link, int cause);
void link_watch_output(struct link *link, bool wanted);

/* tcp_send.c */
bool tcp_send(struct endpoint *endpoint, struct outgoing *outgoing);
void tcp_cancel(struct endpoint *endpoint, struct outgoing *outgoing);
void link_writable(struct link *link);
void endpoint_pump(struct tcp_endpoint *endpoint);
/* Measures the links with a backlog. True if the next call is due within a millisecond. */
bool tcp_measure(struct tcp *tcp);

/* tcp_receive.c: true if anything moved. */
bool link_read(struct link *link);
