/* The agent's Unix-socket connections from this node's processes: gcoll-task and gcoll-pmix
 * during the launch, then ranks and `gcoll status`. Only the step's user is served. */
#pragma once

#include "launch/agent/agent.h"

struct client {
    struct watch watch;
    struct task *task; /* once it has said hello, or claimed a rank */
    uint32_t pid;
    STAILQ_HEAD(, letter) outbox;
    struct timer retry;
};

void clients_listen(void);

/* Never blocks. `fd` is -1, or must stay open for as long as the client does. */
void client_send(struct client *client, const struct message *message, int fd);

/* Takes in all that the client has said, which may close it. */
void client_catch_up(struct client *client);

void client_close(struct client *client);

/* Gives the reason, and closes. */
void client_refuse(struct client *client, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
