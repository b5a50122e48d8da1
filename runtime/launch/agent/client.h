/* The agent's Unix-socket connections from this node's processes: gcoll-task and gcoll-pmix
 * during the launch, then ranks and `gcoll status`. Only the step's user is served. */
#pragma once

#include "launch/agent/step.h"

struct client {
    struct clients *clients;
    struct watch watch;
    struct task *task; /* once the client has said hello for that task */
    struct rank *rank; /* once it has attached as that rank */
    uint32_t pid;
    STAILQ_HEAD(, queued_message) outbox;
    struct timer retry;
};

struct clients {
    const struct step *step;
    /* `fd` is -1 unless exactly one descriptor came, and is closed afterwards. The handler may
     * close a client that is not attached. */
    void (*message)(struct client *client, const struct message *message, int fd);
    /* The client is about to be freed. */
    void (*closed)(struct client *client);
    /* What client_send() had to queue has left. */
    void (*drained)(struct client *client);
    struct watch listener;
    int reserve_fd; /* closed when all others are used up, so that a client can still be told why */
};

/* The caller has set the step and the callbacks. */
void clients_listen(struct clients *clients, int fd);

/* Never blocks. `fd` is -1, or must stay open until the client has it or has gone. */
void client_send(struct client *client, const struct message *message, int fd);

/* Handles every message that an attached client has sent so far, which may close the client. */
void client_catch_up(struct client *client);

/* Has an attached rank print a warning, because the agent has no standard error of its own. */
void client_warn(struct client *client, const char *text);

void client_close(struct client *client);

/* Sends the client the reason for the refusal, and closes the connection. */
void client_refuse(struct client *client, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
