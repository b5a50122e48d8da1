/* Checks events, and stores them without duplicates or excess. */
#include "launch/agent/overlay/event.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_STRAGGLERS_PER_SECOND = 256
};

/* How many bytes of its fields identify an event. Events that differ only after those are one, as
 * when several ranks report one communicator's failure. */
static const size_t identity_bytes[EVENT_KINDS] = {
    [EVENT_RAILS_PROBED] = offsetof(struct rails_probed, reserved),
    [EVENT_RAILS_UNPROVED] = sizeof(struct rails_unproved),
    [EVENT_RANKS_FAILED] = offsetof(struct rank_group, reserved),
    [EVENT_RANKS_ENDED] = offsetof(struct rank_group, status),
    [EVENT_WORKER_ENDED] = sizeof(uint32_t),
    [EVENT_WORKER_RESTARTED] = sizeof(uint32_t),
    [EVENT_UNREACHABLE] = sizeof(struct unreachable),
    [EVENT_NODE_ASKED] = offsetof(struct roll_call, version),
    [EVENT_NODE_ANSWERED] = offsetof(struct roll_call, version),
    [EVENT_NODE_LOST] = offsetof(struct node_lost, may_have_finished),
    [EVENT_NODE_IDLE] = offsetof(struct node_lost, may_have_finished),
    [EVENT_NODE_FINISHED] = offsetof(struct node_lost, may_have_finished),
    [EVENT_PORTS_CHANGED] = offsetof(struct ports_changed, version),
    [EVENT_COMM_FAILED] = offsetof(struct comm_failed, code),
    [EVENT_STRAGGLER_QUERY] = sizeof(struct straggler_query),
    [EVENT_STRAGGLER] = offsetof(struct straggler, reserved),
};

size_t event_bytes(const struct event *event)
{
    return offsetof(struct event, sentence) + strlen(event->sentence.text) + 1;
}

bool event_parse(const void *data, size_t bytes, const struct node_map *node_map,
                 struct event *event)
{
    if (bytes <= offsetof(struct event, sentence) || bytes > sizeof(*event) ||
        ((const char *)data)[bytes - 1] != '\0')
        return false;
    memcpy(event, data, bytes);
    switch (event->kind) {
    case EVENT_RAILS_PROBED:
        return event->probed.node < (uint32_t)node_map->node_count;
    case EVENT_PORTS_CHANGED:
        return event->ports.node < (uint32_t)node_map->node_count;
    case EVENT_NODE_LOST:
    case EVENT_NODE_IDLE:
    case EVENT_NODE_FINISHED:
        return event->node_lost.node < (uint32_t)node_map->node_count;
    case EVENT_NODE_ASKED:
    case EVENT_NODE_ANSWERED:
        return event->roll_call.node < (uint32_t)node_map->node_count;
    case EVENT_RANKS_FAILED:
    case EVENT_RANKS_ENDED:
        return event->group.ranks &&
               (int64_t)event->group.first + 63 - __builtin_clzll(event->group.ranks) <
                   node_map->rank_count;
    case EVENT_UNREACHABLE:
        return event->unreachable.rank < (uint32_t)node_map->rank_count &&
               event->unreachable.peer < (uint32_t)node_map->rank_count;
    case EVENT_COMM_FAILED:
        return event->comm_failed.stride > 0;
    case EVENT_STRAGGLER:
        return event->straggler.rank < (uint32_t)node_map->rank_count;
    default:
        return event->kind < EVENT_KINDS;
    }
}

static int event_compare(const void *first, const void *second)
{
    const struct event *a = first, *b = second;

    if (a->kind != b->kind)
        return (int)a->kind - (int)b->kind;
    return memcmp(&a->probed, &b->probed, identity_bytes[a->kind]);
}

static struct event *event_find(const struct event_store *store, const struct event *event)
{
    struct event **found = tfind(event, &store->index, event_compare);

    return found ? *found : NULL;
}

const struct event *event_store_find(const struct event_store *store, const struct event *event)
{
    return event_find(store, event);
}

/* 0 for a kind that has none. */
static uint32_t event_version(const struct event *event)
{
    if (event->kind == EVENT_NODE_ASKED || event->kind == EVENT_NODE_ANSWERED)
        return event->roll_call.version;
    return event->kind == EVENT_PORTS_CHANGED ? event->ports.version : 0;
}

bool event_store_add(struct event_store *store, const struct event *event, int64_t now_ms)
{
    struct event *known = event_find(store, event);

    if (store->second != now_ms / 1000)
        store->stragglers = 0;
    store->second = now_ms / 1000;
    if (known && event_version(event) > event_version(known)) {
        memcpy(known, event, offsetof(struct event, sentence));
        return true;
    }
    if (known ||
        (event->kind == EVENT_STRAGGLER && store->stragglers++ >= MAX_STRAGGLERS_PER_SECOND))
        return false;
    struct kept_event *kept = allocate(offsetof(struct kept_event, event) + event_bytes(event));

    memcpy(&kept->event, event, event_bytes(event));
    STAILQ_INSERT_TAIL(&store->kept, kept, next);
    allocated(tsearch(&kept->event, &store->index, event_compare));
    return true;
}

void event_store_free(struct event_store *store)
{
    for (struct kept_event *kept; (kept = STAILQ_FIRST(&store->kept)); free(kept)) {
        STAILQ_REMOVE_HEAD(&store->kept, next);
        tdelete(&kept->event, &store->index, event_compare);
    }
}
