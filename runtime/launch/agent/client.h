/* The agent's Unix-socket connections from this node's processes: gcoll-task and gcoll-pmix
 * during the launch, then ranks and `gcoll status`. Only the step's user is served. */
#pragma once

#include "launch/agent/agent.h"

struct client {
    struct watch watch;
    struct task *task; /* once the client has said hello, or attached as a rank */
    uint32_t pid;
    STAILQ_HEAD(, letter) outbox;
    struct timer retry;
};

void clients_listen(void);

/* Never blocks. `fd` is -1, or must stay open for as long as the client does. */
void client_send(struct client *client, const struct message *message, int fd);

/* Handles every message that the client has sent so far, which may close the client. */
void client_catch_up(struct client *client);

void client_close(struct client *client);

/* Sends the client the reason for the refusal, and closes the connection. */
void client_refuse(struct client *client, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
