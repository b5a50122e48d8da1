/* Records the failures of communicators, reports them to the agent, and cancels their requests. */
#include "core/fault/failure.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/agent_client.h"
#include "core/comm.h"
#include "core/fault/fault.h"
#include "core/p2p/transfer.h"
#include "util/text.h"

bool failures_unsettled;
unsigned failures_settled;

static int general_code;
static struct error general_cause;

static uint64_t *failed_ids;
static size_t failed_count;

bool failure_is_known(uint64_t comm)
{
    for (size_t i = 0; i < failed_count; i++)
        if (failed_ids[i] == comm)
            return true;
    return false;
}

/* If memory runs out, the communicator's stray messages are merely kept instead of dropped. */
static void failed_id_keep(uint64_t comm)
{
    uint64_t *grown =
        failure_is_known(comm) ? NULL : realloc(failed_ids, (failed_count + 1) * sizeof(*grown));

    if (grown) {
        failed_ids = grown;
        failed_ids[failed_count++] = comm;
    }
    failures_unsettled = true;
}

static bool failure_record(struct gcoll_comm *comm, int code, const char *cause)
{
    if (comm->error)
        return false;
    comm->error = code;
    text_copy(comm->cause.text, sizeof(comm->cause.text), cause);
    failed_id_keep(comm->id);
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
        agent_client_report(comm->id, code, cause.text);
}

void failure_everywhere(int code, const char *format, ...)
{
    struct gcoll_comm *comm;
    va_list arguments;

    if (general_code)
        return;
    general_code = code;
    va_start(arguments, format);
    vsnprintf(general_cause.text, sizeof(general_cause.text), format, arguments);
    va_end(arguments);
    LIST_FOREACH (comm, &all_comms, others)
        failure_raise(comm, code, "%s", general_cause.text);
}

void failure_for_memory(void)
{
    failure_everywhere(GCOLL_ERR_SYSTEM, "rank %d on %s ran out of memory; ask for more with --mem",
                       runtime.rank, node_name_of(runtime.rank));
}

void failure_note(const struct message *message)
{
    struct gcoll_comm *comm;

    if (!fault_keep(message))
        failure_for_memory();
    if (message->kind != MESSAGE_COMM_FAILED)
        return;
    failed_id_keep(message->comm);
    LIST_FOREACH (comm, &all_comms, others)
        if (comm->id == message->comm)
            failure_record(comm, message->code, message->text);
}

void failure_note_unreachable(int rank, const char *cause)
{
    struct message message = { .kind = MESSAGE_LINK_FAILED, .rank = rank };

    snprintf(message.text, sizeof(message.text), "rank %d on %s cannot be reached from %s: %s",
             rank, node_name_of(rank), node_name_of(runtime.rank), cause);
    failure_note(&message);
}

void failure_inherit(struct gcoll_comm *comm)
{
    if (general_code)
        failure_raise(comm, general_code, "%s", general_cause.text);
    for (const struct fault *fault = faults; fault; fault = fault->next)
        if (fault->kind == MESSAGE_COMM_FAILED && fault->comm == comm->id)
            failure_record(comm, fault->code, fault->text);
}

void failures_cancel_requests(void)
{
    executors_run_ready();
    failures_unsettled = false;
    failures_settled++;
    for (struct gcoll_request *each = LIST_FIRST(&running_requests), *next; each; each = next) {
        next = LIST_NEXT(each, others);
        if (each->comm->error)
            executors_cancel(each);
    }
    transfers_drop_failed();
}

int failure_report(const struct gcoll_comm *comm, enum collective collective)
{
    return fail(comm->error, "%s on '%s' failed: %s", collective_name(collective), comm->name,
                comm->cause.text);
}
