/* Turns programs' messages and tasks' failures into events, and events into messages. */
#include "launch/agent/ranks/notice.h"

#include <sys/wait.h>

#include "gcoll.h"
#include "util/bits.h"
#include "util/ranges.h"

enum {
    BATCH_MS = 20
};

static bool range_includes(const struct comm_failed *failed, uint32_t rank)
{
    return rank >= failed->first && rank <= failed->last &&
           (rank - failed->first) % failed->stride == 0;
}

/* False if the event does not concern the rank's program. */
static bool event_translate(const struct step *step, const struct event *event,
                            const struct rank *rank, struct message *message)
{
    uint32_t epoch = rank->programs - 1;

    switch (event->kind) {
    case EVENT_RANKS_FAILED:
        message->kind = MESSAGE_RANKS_FAILED;
        message->rank = event->group.first;
        message->comm = event->group.ranks;
        message->code = event->group.status;
        return epoch >= event->group.epoch;
    case EVENT_NODE_LOST:
        message->kind = MESSAGE_NODE_LOST;
        message->rank = nodeinfo_ranks(step_nodeinfo(step, (int)event->node_lost.node))->rank;
        message->code = event->node_lost.may_have_finished != 0;
        return true;
    case EVENT_COMM_FAILED:
        message->kind = MESSAGE_COMM_FAILED;
        message->comm = event->comm_failed.comm;
        message->code = event->comm_failed.code;
        return epoch == event->comm_failed.epoch &&
               range_includes(&event->comm_failed, rank->number);
    case EVENT_STRAGGLER:
        message->kind = MESSAGE_STRAGGLER;
        message->rank = event->straggler.rank;
        message->comm = event->straggler.query.comm;
        message->code = (int32_t)event->straggler.query.sequence;
        return epoch == event->straggler.query.epoch;
    default:
        return false;
    }
}

void notices_tell(const struct notices *notices, struct rank *rank)
{
    const struct tree *tree = notices->tree;
    struct message message;

    while (rank->program && STAILQ_EMPTY(&rank->program->outbox)) {
        const struct kept_event *kept =
            rank->told ? STAILQ_NEXT(rank->told, next) : STAILQ_FIRST(&tree->events.kept);

        if (!kept)
            return;
        rank->told = kept;
        memset(&message, 0, offsetof(struct message, text));
        if (event_translate(tree->step, &kept->event, rank, &message)) {
            text_copy(message.text, sizeof(message.text), kept->event.sentence.text);
            client_send(rank->program, &message, -1);
        }
    }
}

void notices_tell_all(const struct notices *notices)
{
    for (int i = 0; i < notices->tasks->rank_count; i++)
        notices_tell(notices, notices->tasks->ranks[i]);
}

static void comm_failure_publish(struct notices *notices, const struct message *message,
                                 uint32_t epoch)
{
    const char *cause = strchr(message->text, ' ');
    struct event event = { EVENT_COMM_FAILED, .stays = true };
    struct range members;

    if (!cause || !range_parse((struct word){ message->text, cause - message->text },
                               notices->tree->step->plan.node_map.rank_count - 1, &members))
        return;
    uint32_t stride = members.stride ? members.stride : 1;

    event.comm_failed = (struct comm_failed){ message->comm, epoch,        message->code,
                                              members.first, members.last, stride };
    for (long rank = members.first; rank <= members.last && event.stays; rank += stride)
        event.stays = rank_find(notices->tasks, rank) != NULL;
    text_copy(event.sentence.text, sizeof(event.sentence.text), cause + 1);
    tree_publish(notices->tree, &event);
}

void notices_take_message(struct notices *notices, const struct rank *rank,
                          const struct message *message)
{
    uint32_t epoch = rank->programs - 1;
    struct event event = { 0 };

    if (message->kind == MESSAGE_COMM_FAILED) {
        comm_failure_publish(notices, message, epoch);
    } else if (message->kind == MESSAGE_STRAGGLERS) {
        event.kind = EVENT_STRAGGLER_QUERY;
        event.query = (struct straggler_query){ message->comm, epoch, message->code };
        text_copy(event.sentence.text, sizeof(event.sentence.text), message->text);
        tree_publish(notices->tree, &event);
    } else if (message->kind == MESSAGE_UNREACHABLE &&
               message->rank < (uint32_t)notices->tree->step->plan.node_map.rank_count) {
        event.kind = EVENT_UNREACHABLE;
        event.unreachable = (struct unreachable){ rank->number, message->rank, epoch };
        tree_publish(notices->tree, &event);
    }
}

static void failures_publish(struct timer *timer)
{
    struct notices *notices = container_of(timer, struct notices, pause);

    for (int i = 0; i < notices->failed_count; i++)
        tree_publish(notices->tree,
                     &(struct event){ EVENT_RANKS_FAILED, .group = notices->failed[i] });
    if (notices->failed_count > 0)
        timer_set(timer, BATCH_MS);
    notices->failed_count = 0;
}

void notices_take_failure(struct notices *notices, const struct rank *rank, int status)
{
    const struct step *step = notices->tree->step;
    bool ended_with_it =
        rank->programs > 0 && step->loop->clock() - rank->program_ended_ms < EXIT_STATUS_WAIT_MS;
    struct rank_group own = {
        .first = table_nodes(step->plan.table)[step->node].first + rank->local / 64 * 64,
        .epoch = rank->programs - (rank->program || ended_with_it),
        .status = status,
    };
    struct error cause;

    rank_failure_describe(rank->number, step->args.task.node, status, &cause);
    log_write(&step->log, LEVEL_INFO, "%s", cause.text);
    if (!notices->failed)
        notices->failed = allocate(notices->tasks->rank_count * sizeof(own));
    struct rank_group *group = notices->failed, *end = group + notices->failed_count;

    while (group < end &&
           (group->first != own.first || group->epoch != own.epoch || group->status != status))
        group++;
    if (group == end)
        notices->failed[notices->failed_count++] = own;
    group->ranks |= bit(rank->local % 64);
    if (!notices->pause.at_ms)
        failures_publish(&notices->pause);
}

void notices_flush(struct notices *notices)
{
    failures_publish(&notices->pause);
}

bool notices_hand_over(const struct notices *notices)
{
    return !notices->failed_count && tree_hand_over(notices->tree);
}

void notices_init(struct notices *notices, struct tree *tree, const struct tasks *tasks)
{
    *notices =
        (struct notices){ tree, tasks, .pause = { tree->step->loop, .due = failures_publish } };
}
