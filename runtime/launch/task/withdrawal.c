/* Writes one record to gcoll-meet, with libc alone. */
#include "launch/task/withdrawal.h"

#include <netdb.h>
#include <stdio.h>
#include <sys/time.h>
#include <unistd.h>

#include "proto/meeting_record.h"
#include "util/text.h"

void withdrawal_send(const struct task_args *args, char *const *environment, const char *cause)
{
    const char *host = environment_find(environment, "SLURM_LAUNCH_NODE_IPADDR=");
    const char *ticket = environment_find(environment, FORWARDED_TICKET "=");
    const char *secret = environment_find(environment, FORWARDED_WITHDRAWAL "=");
    struct addrinfo *srun, hints = { AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM };
    struct {
        struct wire_header header;
        struct meeting_withdrawal data;
    } record = { { MEETING_WITHDRAWAL, sizeof(record.data) },
                 { .has_spoken = task_speaks_for_node(args) } };
    char port[8];

    if (!host || !ticket || !secret || strlen(secret) != TICKET_LETTERS)
        return;
    snprintf(port, sizeof(port), "%.*s", (int)strspn(ticket, "0123456789"), ticket);
    if (!*port || getaddrinfo(host, port, &hints, &srun) != 0)
        return;
    memcpy(record.data.secret, secret, TICKET_LETTERS);
    snprintf(record.data.cause, sizeof(record.data.cause), "on node %s, %.400s", args->node, cause);
    int fd = socket(srun->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd >= 0) {
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){ .tv_sec = 1 },
                   sizeof(struct timeval));
        if (connect(fd, srun->ai_addr, srun->ai_addrlen) == 0)
            send(fd, &record, sizeof(record.header) + sizeof(record.data), MSG_NOSIGNAL);
        close(fd);
    }
    freeaddrinfo(srun);
}
