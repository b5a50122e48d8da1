/* The TCP transport, between ranks on different nodes.
 *
 * An endpoint has a link (a socket) on each rail of the pair, which the agent opens on request. A
 * link carries fragments, each a struct frame and its payload. Ordered and short messages take the
 * link that opened first; a large unordered message is striped over all open links. */
#pragma once

#include "proto/table.h"
#include "transport/transport.h"

struct tcp;

struct tcp *tcp_create(const struct transport_host *host, const struct step_table *table, int rank,
                       int epoll_fd);

/* Closes every link. Only system calls, so that a forked child may call it. */
void tcp_close_links(struct tcp *tcp);

/* Gives every link up without touching its descriptor, which is no longer the link's. */
void tcp_forget_links(struct tcp *tcp);

/* NULL without memory. */
struct endpoint *tcp_endpoint_create(struct tcp *tcp, int rank);

/* The agent's answers about a rail. The endpoint takes over `fd`. */
void tcp_link_opened(struct endpoint *endpoint, int rail, int fd);
void tcp_link_ended(struct endpoint *endpoint, int rail);
void tcp_link_failed(struct endpoint *endpoint, int rail, const char *cause);

/* The rail of the link for ordered messages. Valid once anything has come from the peer. */
int tcp_ordered_rail(const struct endpoint *endpoint);

/* If one link is the likely source of the next message, reads it without asking epoll first, which
 * saves a system call. Returns -1 if there is no such link, else whether anything moved. */
int tcp_poll_expected(struct tcp *tcp);

/* Measures the links with a backlog. True if the next call is due within a millisecond. */
bool tcp_measure(struct tcp *tcp);
