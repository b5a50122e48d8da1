/* Checks events, and stores them without duplicates or excess. */
#include "launch/agent/overlay/event.h"

#include <search.h>
#include <string.h>

/* When a whole job dies, only this many deaths are passed on. */
enum {
    MAX_RANK_FAILURES = 256,
    MAX_STRAGGLERS_PER_SECOND = 256
};

/* How many bytes of its fields identify an event. Events that differ only after those are one, as
 * when several ranks report one communicator's failure. */
static const size_t identity_bytes[EVENT_KINDS] = {
    [EVENT_RAILS_PROBED] = offsetof(struct rails_probed, reserved),
    [EVENT_RAILS_UNPROVED] = sizeof(struct rails_unproved),
    [EVENT_RANK_FAILED] = sizeof(struct rank_failed),
    [EVENT_NODE_LOST] = sizeof(struct node_lost),
    [EVENT_NODE_FINISHED] = sizeof(struct node_lost),
    [EVENT_PORTS_CHANGED] = offsetof(struct ports_changed, down),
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
    case EVENT_NODE_FINISHED:
        return event->node_lost.node < (uint32_t)node_map->node_count;
    case EVENT_RANK_FAILED:
        return event->rank_failed.rank < (uint32_t)node_map->rank_count;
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

bool event_store_has(const struct event_store *store, const struct event *event)
{
    return tfind(event, &store->index, event_compare);
}

bool event_store_add(struct event_store *store, const struct event *event, int64_t now_ms)
{
    if (store->second != now_ms / 1000)
        store->stragglers = 0;
    store->second = now_ms / 1000;
    if (event_store_has(store, event) ||
        (event->kind == EVENT_RANK_FAILED && store->rank_failures++ >= MAX_RANK_FAILURES) ||
        (event->kind == EVENT_STRAGGLER && store->stragglers++ >= MAX_STRAGGLERS_PER_SECOND))
        return false;
    struct kept_event *kept = allocate(sizeof(*kept));

    memcpy(&kept->event, event, event_bytes(event));
    STAILQ_INSERT_TAIL(&store->kept, kept, next);
    allocated(tsearch(&kept->event, &store->index, event_compare));
    return true;
}
