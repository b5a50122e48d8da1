/* Joins the agreement on a communicator's survivors, and makes their communicator. */
#include "core/fault/shrink.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/agent_client.h"
#include "core/comm_make.h"
#include "core/fault/failure.h"
#include "core/last_error.h"
#include "core/progress.h"
#include "util/bits.h"
#include "util/clock.h"
#include "util/sealed.h"

enum {
    /* Members of a healthy communicator get this long to finish what the caller has finished. */
    GRACE_MS = 500,
    /* A longer gap between two looks at the clock means that the job was suspended. */
    LONGEST_GAP_MS = 200,
    LEFT_OUT = -1,
};

struct shrink {
    LIST_ENTRY(shrink) others;
    struct gcoll_comm *comm;
    uint64_t id;
    int *members; /* world ranks, or LEFT_OUT */
    int64_t waited_ms, counted_ms;
    bool overdue, answered;
    int code;
    struct error cause;
};

void shrink_take_message(struct context *context, const struct message *message)
{
    struct shrink *shrink;

    LIST_FOREACH (shrink, &context->failures.shrinks, others)
        if (shrink->id == message->comm)
            break;
    if (!shrink)
        return;
    if (message->kind == MESSAGE_SHRUNK) {
        shrink->answered = true;
        shrink->code = message->code;
        error_format(&shrink->cause, "%s", message->text);
        context_wake(context);
        return;
    }
    for (int i = 0; message->text[i / 4] && (int)message->rank + i < shrink->comm->size; i++)
        if (bits_have(message->text[i / 4] - 'a', i % 4))
            shrink->members[message->rank + i] = LEFT_OUT;
}

/* Members that still wait in a call on the communicator would never come. */
static void comm_revoke(struct gcoll_comm *comm)
{
    failure_raise(comm, GCOLL_ERR_ABORTED,
                  "%s called gcoll_comm_shrink; call it on every rank, and go on with its result",
                  own_name(comm->context));
    progress_settle(comm->context);
}

static bool shrink_is_over(void *argument)
{
    struct shrink *shrink = argument;
    struct context *context = shrink->comm->context;
    uint32_t timeout_ms = context->table->collective_timeout_ms;
    int64_t now_ms = clock_ms(), gap_ms = now_ms - shrink->counted_ms;

    shrink->counted_ms = now_ms;
    shrink->waited_ms += gap_ms < LONGEST_GAP_MS ? gap_ms : LONGEST_GAP_MS;
    if (shrink->waited_ms >= GRACE_MS && !shrink->comm->error)
        comm_revoke(shrink->comm);
    if (timeout_ms && shrink->waited_ms >= timeout_ms + GRACE_MS && !shrink->overdue) {
        shrink->overdue = true;
        agent_client_tell(
            context, &(struct message){ .kind = MESSAGE_SHRINK_OVERDUE, .comm = shrink->id }, -1);
    }
    return shrink->answered || context->failures.code;
}

static int shrink_agree(struct shrink *shrink)
{
    struct gcoll_comm *comm = shrink->comm;
    struct context *context = comm->context;
    struct message call = { .kind = MESSAGE_SHRINK, .rank = comm->rank, .comm = shrink->id };
    uint32_t timeout_ms = context->table->collective_timeout_ms;

    if (!context->failures.code) {
        int fd = sealed_create("gcoll-members", shrink->members, comm->size * sizeof(int));

        if (fd < 0)
            return fail_in_system("give the agent the communicator's members");
        agent_client_tell(context, &call, fd);
        close(fd);
    }
    LIST_INSERT_HEAD(&context->failures.shrinks, shrink, others);
    progress_wait_until(context, shrink_is_over, shrink);
    LIST_REMOVE(shrink, others);
    comm_revoke(comm);
    if (!shrink->answered)
        return fail(context->failures.code, "shrink on '%s' failed: %s", comm->name,
                    context->failures.cause.text);
    if (shrink->code == GCOLL_ERR_TIMEOUT)
        return fail(GCOLL_ERR_TIMEOUT,
                    "shrink on '%s' failed: %s has waited for GCOLL_COLLECTIVE_TIMEOUT=%u.%03u "
                    "seconds: %s; find out why, or call it again to wait longer",
                    comm->name, own_name(context), timeout_ms / 1000, timeout_ms % 1000,
                    shrink->cause.text);
    if (shrink->code < 0)
        return fail(shrink->code, "shrink on '%s' failed: %s", comm->name, shrink->cause.text);
    if (shrink->members[comm->rank] == LEFT_OUT)
        return fail(GCOLL_ERR_PEER,
                    "shrink on '%s' failed: the others go on without %s, because some of them "
                    "cannot reach it; let the program end, and check the network",
                    comm->name, own_name(context));
    return GCOLL_OK;
}

/* The ID depends on the members, so that the two sides of a cut network never share one. */
static int survivors_make(struct shrink *shrink, struct gcoll_comm **survivors)
{
    struct gcoll_comm *comm = shrink->comm;
    uint64_t id = shrink->id;
    char name[COMM_NAME_BYTES];
    int size = 0;

    for (int rank = 0; rank < comm->size; rank++)
        if (shrink->members[rank] != LEFT_OUT)
            id = id_derive(id, shrink->members[size++] = shrink->members[rank]);
    snprintf(name, sizeof(name), "%.200s/%d survivors", comm->name, size);
    return comm_make(comm->context, id, name, shrink->members, size, survivors);
}

int shrink_run(struct gcoll_comm *comm, struct gcoll_comm **survivors)
{
    struct shrink shrink = {
        .comm = comm,
        .id = id_derive(id_derive(comm->entry.id, DERIVED_BY_SHRINK), comm->shrinks),
        .counted_ms = clock_ms(),
    };
    const struct shrink *other;

    LIST_FOREACH (other, &comm->context->failures.shrinks, others)
        if (other->comm == comm)
            return fail(GCOLL_ERR_STATE,
                        "gcoll_comm_shrink: another thread is shrinking '%s'; call it on one",
                        comm->name);
    if (!(shrink.members = malloc(comm->size * sizeof(int))))
        return fail_for_memory();
    for (int rank = 0; rank < comm->size; rank++)
        shrink.members[rank] = comm_world_rank(comm, rank);
    comm->holders++;
    int result = shrink_agree(&shrink);

    if (result == GCOLL_OK)
        result = survivors_make(&shrink, survivors);
    else
        free(shrink.members);
    /* After an error, the next call joins the same agreement. */
    comm->shrinks += result == GCOLL_OK;
    comm_release(comm);
    return result;
}
