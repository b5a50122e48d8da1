/* Keeps the faults, and finds those of a rank. */
#include "core/fault/fault.h"

#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "core/agent_client.h"
#include "core/fault/failure.h"
#include "util/bits.h"
#include "util/clock.h"

struct node_faults {
    struct id_entry entry; /* with the node's number */
    struct fault *first;
};

/* NULL without memory. */
static struct fault **list_of_node(struct context *context, uint32_t node)
{
    struct node_faults *faults = id_map_find(&context->failures.nodes, node);

    if (!faults && (faults = calloc(1, sizeof(*faults)))) {
        faults->entry.id = node;
        id_map_add(&context->failures.nodes, &faults->entry);
    }
    return faults ? &faults->first : NULL;
}

static void fault_keep(struct context *context, struct fault **list, const struct fault *fields,
                       const char *text)
{
    size_t text_bytes = strlen(text) + 1;
    struct fault *fault = list ? malloc(sizeof(*fault) + text_bytes) : NULL;

    if (!fault) {
        failure_for_memory(context);
        return;
    }
    *fault = *fields;
    fault->heard_ms = clock_ms();
    fault->number = context->failures.deaths += fields->kind >= FAULT_KILLED;
    memcpy(fault->text, text, text_bytes);
    /* Stragglers are named in the order in which they were heard of. */
    while (*list && fields->kind == FAULT_STRAGGLER && (*list)->comm == fields->comm &&
           (*list)->code == fields->code)
        list = &(*list)->next;
    fault->next = *list;
    *list = fault;
}

void fault_note(struct context *context, const struct message *message)
{
    struct fault fault = { .rank = (int)message->rank, .code = message->code };
    uint32_t rank = message->rank;

    if (message->kind == MESSAGE_STRAGGLER) {
        fault.comm = message->comm;
        fault_keep(context, &context->failures.stragglers, &fault, message->text);
        return;
    }
    if (message->kind == MESSAGE_NODE_LOST) {
        fault.kind = message->code ? FAULT_NODE_ENDED : FAULT_NODE_LOST;
    } else {
        fault.kind = WIFSIGNALED(message->code) ? FAULT_KILLED : FAULT_EXITED;
        fault.group = message->comm;
        rank = table_order(context->table)[rank];
    }
    fault_keep(context, list_of_node(context, table_ranks(context->table)[rank].node), &fault,
               message->text);
}

void fault_note_unreachable(struct context *context, int rank, const char *cause)
{
    struct error text;

    if (fault_cutting_off(context, rank))
        return;
    error_format(&text, "rank %d on %s cannot be reached from %s: %s", rank,
                 node_name_of(context, rank), node_name_of(context, context->rank), cause);
    log_write(&context->log, LEVEL_INFO, "%s", text.text);
    fault_keep(context, list_of_node(context, table_ranks(context->table)[rank].node),
               &(struct fault){ .kind = FAULT_UNREACHABLE, .rank = rank }, text.text);
    agent_client_tell(context, &(struct message){ .kind = MESSAGE_UNREACHABLE, .rank = rank }, -1);
}

/* The best of the rank's faults that are no groups, or of all. */
static const struct fault *fault_find(struct context *context, int rank, bool in_groups)
{
    const struct table_rank *entry = &table_ranks(context->table)[rank];
    const struct node_faults *faults = id_map_find(&context->failures.nodes, entry->node);
    const struct fault *best = NULL;

    for (const struct fault *each = faults ? faults->first : NULL; each; each = each->next) {
        uint32_t place = table_nodes(context->table)[entry->node].first + entry->local - each->rank;
        bool concerns = each->kind == FAULT_EXITED || each->kind == FAULT_KILLED
                            ? in_groups && place < 64 && bits_have(each->group, (int)place)
                            : each->kind != FAULT_UNREACHABLE || each->rank == rank;

        if (concerns && (!best || each->kind > best->kind))
            best = each;
    }
    return best;
}

const struct fault *fault_about(struct context *context, int rank)
{
    return fault_find(context, rank, true);
}

const struct fault *fault_cutting_off(struct context *context, int rank)
{
    return fault_find(context, rank, false);
}

void fault_describe(const struct context *context, const struct fault *fault, int rank,
                    struct error *text)
{
    if (fault->group)
        rank_failure_describe(rank, node_name_of(context, rank), fault->code, text);
    else
        error_format(text, "%s", fault->text);
}

static void list_free(struct fault **list)
{
    for (struct fault *fault; (fault = *list); free(fault))
        *list = fault->next;
}

void faults_free(struct context *context)
{
    for (uint32_t node = 0; node < context->table->node_count; node++) {
        struct node_faults *faults = id_map_find(&context->failures.nodes, node);

        if (faults)
            list_free(&faults->first);
    }
    id_map_free(&context->failures.nodes);
    list_free(&context->failures.stragglers);
}
