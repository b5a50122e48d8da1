/* Sets a context up, and dispatches the links and faults that the agent sends. */
#include "core/rank.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "core/descriptors.h"
#include "core/fault/failure.h"
#include "core/fault/fault.h"
#include "core/fault/shrink.h"
#include "core/p2p/transfer.h"
#include "core/progress.h"
#include "core/selection.h"

static void link_message_take(struct context *context, const struct message *message,
                              struct descriptors *descriptors)
{
    struct peer *peer = peer_get(context, (int)message->rank);
    bool opened = message->kind == MESSAGE_LINK;

    if (!peer || !peer->endpoint->ops->link_changed)
        return;
    log_write(&context->log, LEVEL_DEBUG, "the link to rank %d on rail %u %s%s", peer->rank,
              message->rail,
              opened                                ? "is open"
              : message->kind == MESSAGE_LINK_ENDED ? "has ended"
                                                    : "failed: ",
              message->text);
    if (opened && descriptors->count != 1)
        failure_everywhere(context, GCOLL_ERR_SYSTEM,
                           "%s is at its limit of open files; raise `ulimit -Hn`, or "
                           "LimitNOFILE in slurmd's unit",
                           own_name(context));
    else
        peer->endpoint->ops->link_changed(
            peer->endpoint, message,
            opened ? descriptor_move_up(descriptors->fds[--descriptors->count]) : -1);
}

static void message_take(struct context *context, const struct message *message,
                         struct descriptors *descriptors)
{
    if (message->rank >= context->table->rank_count)
        return;
    switch (message->kind) {
    case MESSAGE_LINK:
    case MESSAGE_LINK_ENDED:
    case MESSAGE_LINK_FAILED:
        link_message_take(context, message, descriptors);
        break;
    case MESSAGE_RELAY:
        if (context->internode && context->internode->ops->relayed)
            context->internode->ops->relayed(context->internode, message);
        break;
    case MESSAGE_REFUSAL: /* the agent is about to end, and says why */
        failure_everywhere(context, GCOLL_ERR_PEER, "%s", message->text);
        break;
    case MESSAGE_WARNING:
        log_write(&context->log, LEVEL_WARN, "%s", message->text);
        break;
    case MESSAGE_COMM_FAILED:
        failure_note(context, message->comm, message->code, message->text);
        break;
    case MESSAGE_LEFT_OUT:
    case MESSAGE_SHRUNK:
        shrink_take_message(context, message);
        break;
    case MESSAGE_RANKS_FAILED:
    case MESSAGE_NODE_LOST:
    case MESSAGE_STRAGGLER:
        fault_note(context, message);
        break;
    default:
        break;
    }
}

static void agent_ready(struct watcher *watcher, uint32_t events)
{
    struct context *context = (struct context *)((char *)watcher - offsetof(struct context, agent));
    struct message message;
    struct descriptors descriptors;
    int result;

    (void)events;
    for (;;) {
        /* A link's descriptor is lost if there is no room for it. */
        if (!descriptors_reserve_standard())
            descriptor_limit_raise();
        if ((result = message_receive(context->agent.fd, &message, &descriptors, 0)) <= 0)
            break;
        message_take(context, &message, &descriptors);
        descriptors_close(&descriptors);
    }
    if (result == 0 || errno != ETIMEDOUT)
        agent_client_lose(context);
}

/* Checks the descriptors first: the program may have opened a socket under the same number. */
static void local_ring(struct context *context, int local)
{
    const struct doorbell *doorbell = &shared_state(context->memory, local)->doorbell;

    if (agent_client_check(context) && doorbell_ring(context->progress.doorbell_fd, doorbell) < 0)
        failure_everywhere(context, GCOLL_ERR_SYSTEM,
                           "%s cannot wake a rank of its node (%s); check the node's memory and "
                           "`ulimit -n`",
                           own_name(context), strerror(errno));
}

int rank_open(struct context *context, const struct step_table *table, int rank, void *memory)
{
    const struct table_node *node = table_node_of(table, rank);
    struct epoll_event agent_input = { EPOLLIN, { .ptr = &context->agent.watcher } };
    pthread_condattr_t monotonic;

    context->table = table;
    context->rank = rank;
    context->local = (int)table_ranks(table)[rank].local;
    context->oversubscribed = node->cpus < node->count;
    context->memory = memory;
    context->state = shared_state(memory, context->local);
    context->kernels = reduce_kernels(0);
    context->log.level = log_level_find(getenv("GCOLL_LOG"), (int)table->log_level);
    snprintf(context->log.origin, sizeof(context->log.origin), "rank %d on %s", rank, node->name);
    context->host = (struct transport_host){
        .context = context,
        .table = table,
        .rank = rank,
        .epoll_fd = descriptor_move_up(epoll_create1(EPOLL_CLOEXEC)),
        .log = &context->log,
        .heap = &context->heap,
        .fabric_bytes = context->state->fabric_bytes,
        .deliver = transfer_deliver,
        .deliver_whole = transfer_deliver_whole,
        .target = transfer_target,
        .broken = fault_note_unreachable,
        .tell_agent = agent_client_tell,
        .ring = local_ring,
        .poll_watchers = progress_poll_watchers,
    };
    context->agent.watcher.ready = agent_ready;
    agent_client_note(context);
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&context->progress.changed, &monotonic);
    pthread_cond_init(&context->callbacks.wanted, NULL);
    STAILQ_INIT(&context->callbacks.due);
    pthread_cond_init(&context->progress.unattended, NULL);
    if (context->host.epoll_fd < 0 ||
        epoll_ctl(context->host.epoll_fd, EPOLL_CTL_ADD, context->agent.fd, &agent_input) < 0)
        return fail_in_system("watch the agent");
    return selection_setup(context);
}
