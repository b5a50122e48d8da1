/* Records the failures of communicators, reports them to the agent, and cancels their requests. */
#include "core/fault/failure.h"

#include <search.h>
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

/* Every communicator that has failed, also those that this rank has freed or not yet made. */
struct failed_comm {
    uint64_t id;
    int code;
    char cause[];
};

static void *failed_comms; /* a tsearch() tree */

static int id_compare(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;

    return (first > second) - (first < second);
}

static const struct failed_comm *failed_comm_find(uint64_t id)
{
    void *const *node = tfind(&id, &failed_comms, id_compare);

    return node ? *node : NULL;
}

bool failure_is_known(uint64_t comm)
{
    return failed_comms && failed_comm_find(comm);
}

/* Keeps a communicator's first failure. False if out of memory. */
static bool failed_comm_keep(uint64_t id, int code, const char *cause)
{
    size_t cause_bytes = strlen(cause) + 1;

    failures_unsettled = true;
    if (failure_is_known(id))
        return true;
    struct failed_comm *failed = malloc(sizeof(*failed) + cause_bytes);

    if (!failed)
        return false;
    *failed = (struct failed_comm){ id, code };
    memcpy(failed->cause, cause, cause_bytes);
    if (tsearch(failed, &failed_comms, id_compare))
        return true;
    free(failed);
    return false;
}

static bool failure_record(struct gcoll_comm *comm, int code, const char *cause)
{
    if (comm->error)
        return false;
    comm->error = code;
    text_copy(comm->cause.text, sizeof(comm->cause.text), cause);
    /* If memory runs out, its stray messages are merely kept instead of dropped. */
    failed_comm_keep(comm->id, code, cause);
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

    if (message->kind != MESSAGE_COMM_FAILED) {
        if (!fault_keep(message))
            failure_for_memory();
        return;
    }
    if (!failed_comm_keep(message->comm, message->code, message->text))
        failure_for_memory();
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
    const struct failed_comm *failed = failed_comm_find(comm->id);

    if (general_code)
        failure_raise(comm, general_code, "%s", general_cause.text);
    if (failed)
        failure_record(comm, failed->code, failed->cause);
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
