/* Records the failures of communicators and reports them to the agent. */
#include "core/fault/failure.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/agent_client.h"
#include "core/last_error.h"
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

static int common_divisor(int a, int b)
{
    for (int rest; b; a = b, b = rest)
        rest = a % b;
    return a;
}

/* The tightest range that includes all members, so that the agents need not tell every rank. */
static struct range members_range(const struct gcoll_comm *comm)
{
    int own = comm->context->rank;
    struct range range = { .first = own, .last = own };

    for (int rank = 0; rank < comm->size; rank++) {
        int member = comm_world_rank(comm, rank);

        range.first = member < range.first ? member : range.first;
        range.last = member > range.last ? member : range.last;
        if (range.stride != 1)
            range.stride = common_divisor(abs(member - own), (int)range.stride);
    }
    return range;
}

void failure_raise(struct gcoll_comm *comm, int code, const char *format, ...)
{
    struct error cause;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(cause.text, sizeof(cause.text), format, arguments);
    va_end(arguments);
    if (failure_record(comm, code, cause.text))
        agent_client_report(comm->context, comm->entry.id, members_range(comm), code, cause.text);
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
