/* Records the failures of communicators and reports them to the agent, and keeps the faults. */
#include "core/fault/failure.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/agent_client.h"
#include "core/last_error.h"
#include "util/clock.h"
#include "util/text.h"

struct failed_comm {
    struct id_entry entry;
    int code;
    char cause[];
};

/* Keeps a communicator's first failure. False if out of memory. */
static bool failed_comm_keep(struct context *context, uint64_t id, int code, const char *cause)
{
    size_t cause_bytes = strlen(cause) + 1;

    context->failures.unsettled = true;
    if (failure_is_known(context, id))
        return true;
    struct failed_comm *failed = malloc(sizeof(*failed) + cause_bytes);

    if (failed) {
        *failed = (struct failed_comm){ .entry.id = id, .code = code };
        memcpy(failed->cause, cause, cause_bytes);
        id_map_add(&context->failures.comms, &failed->entry);
    }
    return failed;
}

static bool failure_record(struct gcoll_comm *comm, int code, const char *cause)
{
    if (comm->error)
        return false;
    comm->error = code;
    text_copy(comm->cause.text, sizeof(comm->cause.text), cause);
    log_write(&comm->context->log, LEVEL_INFO, "'%s' has failed: %s", comm->name, cause);
    /* If memory runs out, its stray messages are merely kept instead of dropped. */
    failed_comm_keep(comm->context, comm->entry.id, code, cause);
    return true;
}

void failure_raise(struct gcoll_comm *comm, int code, const char *format, ...)
{
    struct error cause;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(cause.text, sizeof(cause.text), format, arguments);
    va_end(arguments);
    if (failure_record(comm, code, cause.text))
        agent_client_report(comm->context, comm->entry.id, code, cause.text);
}

void failure_everywhere(struct context *context, int code, const char *format, ...)
{
    struct failures *failures = &context->failures;
    struct gcoll_comm *comm;
    va_list arguments;

    if (failures->code)
        return;
    failures->code = code;
    va_start(arguments, format);
    vsnprintf(failures->cause.text, sizeof(failures->cause.text), format, arguments);
    va_end(arguments);
    LIST_FOREACH (comm, &context->comms.all, others)
        failure_raise(comm, code, "%s", failures->cause.text);
}

void failure_for_memory(struct context *context)
{
    failure_everywhere(context, GCOLL_ERR_SYSTEM, "%s ran out of memory; ask for more with --mem",
                       own_name(context));
}

void failure_note(struct context *context, uint64_t id, int code, const char *cause)
{
    struct gcoll_comm *comm = comm_find(context, id);

    if (!failed_comm_keep(context, id, code, cause))
        failure_for_memory(context);
    if (comm)
        failure_record(comm, code, cause);
}

void failure_inherit(struct gcoll_comm *comm)
{
    struct failures *failures = &comm->context->failures;
    const struct failed_comm *failed = id_map_find(&failures->comms, comm->entry.id);

    if (failures->code)
        failure_raise(comm, failures->code, "%s", failures->cause.text);
    if (failed)
        failure_record(comm, failed->code, failed->cause);
}

int failure_report(const struct gcoll_comm *comm, enum collective collective)
{
    return fail(comm->error, "%s on '%s' failed: %s", collective_name(collective), comm->name,
                comm->cause.text);
}

void fault_note(struct context *context, const struct message *message)
{
    struct failures *failures = &context->failures;
    size_t text_bytes = strlen(message->text) + 1;
    struct fault *fault = malloc(sizeof(*fault) + text_bytes);

    if (!fault) {
        failure_for_memory(context);
        return;
    }
    *fault = (struct fault){ NULL,          message->kind, message->code, (int)message->rank,
                             message->comm, clock_ms() };
    memcpy(fault->text, message->text, text_bytes);
    *(failures->faults ? &failures->last_fault->next : &failures->faults) = fault;
    failures->last_fault = fault;
}

void fault_note_unreachable(struct context *context, int rank, const char *cause)
{
    struct message message = { .kind = MESSAGE_LINK_FAILED, .rank = rank };

    snprintf(message.text, sizeof(message.text), "rank %d on %s cannot be reached from %s: %s",
             rank, node_name_of(context, rank), node_name_of(context, context->rank), cause);
    log_write(&context->log, LEVEL_INFO, "%s", message.text);
    fault_note(context, &message);
}
