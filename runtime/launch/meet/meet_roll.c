/* Enrols agents in the meeting, gathers their node infos, and spreads the first failure. */
#include "launch/meet/meet_roll.h"

#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "config/settings.h"
#include "launch/agent/overlay/tree_shape.h"
#include "util/ranges.h"
#include "util/text.h"

enum {
    MAX_NAMED = 8
};

static struct caller_list roll = TAILQ_HEAD_INITIALIZER(roll);
static void *by_rank, *by_name;
static int enrolled, connected, nodeinfos;
static uint64_t tasks;
static struct meeting_failure failure;
static bool failed, spoken;

static bool roll_is_complete(void)
{
    return enrolled > 0 && tasks >= TAILQ_FIRST(&roll)->hello.world_size;
}

static void caller_send(struct caller *caller, enum meeting_kind kind, const void *data,
                        size_t bytes)
{
    if (!caller->has_left)
        meeting_record_send(&caller->wire, kind, data, bytes);
}

static void failure_tell(struct caller *caller)
{
    failure.speaks = !spoken;
    spoken |= !caller->has_left;
    caller_send(caller, MEETING_FAILED, &failure, sizeof(failure));
}

/* A node that has reported a failure is sure to be waiting for the reply, so that node prints
 * the error. Otherwise rank 0's node does, whose task prints an error itself if its agent dies
 * too. */
static void failure_spread(struct caller *reporter, const char *text)
{
    struct caller *caller;

    if (failed)
        return;
    failed = true;
    text_copy(failure.cause.text, sizeof(failure.cause.text), text);
    TAILQ_FOREACH (caller, &roll, others)
        if (!reporter && caller->hello.rank == 0)
            reporter = caller;
    if (reporter)
        failure_tell(reporter);
    TAILQ_FOREACH (caller, &roll, others)
        if (caller != reporter)
            failure_tell(caller);
}

void roll_fail(const char *format, ...)
{
    struct error cause;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(cause.text, sizeof(cause.text), format, arguments);
    va_end(arguments);
    failure_spread(NULL, cause.text);
}

static int rank_compare(const void *first, const void *second)
{
    uint32_t a = *(const uint32_t *)first, b = *(const uint32_t *)second;

    return (a > b) - (a < b);
}

static int name_compare(const void *first, const void *second)
{
    return strcmp(first, second);
}

static void hello_check(const struct meeting_hello *hello)
{
    const struct meeting_hello *first = &TAILQ_FIRST(&roll)->hello;
    struct caller *caller;

    if (strcmp(hello->release, PACKAGE_VERSION) != 0)
        roll_fail("node %s has gcoll %s and srun has " PACKAGE_VERSION
                  "; install the same release on all nodes",
                  hello->node, hello->release);
    else if (hello->exchange != first->exchange && hello->exchange != EXCHANGE_AUTO &&
             first->exchange != EXCHANGE_AUTO)
        roll_fail("nodes %s and %s chose different exchanges; use --gcoll-exchange=direct",
                  first->node, hello->node);
    else if (roll_is_complete())
        TAILQ_FOREACH (caller, &roll, others)
            caller_send(caller, MEETING_ALL_HERE, NULL, 0);
}

bool roll_enrol(struct caller *caller, const void *data, size_t bytes)
{
    struct meeting_hello *hello = &caller->hello;

    memcpy(hello, data, bytes < sizeof(*hello) ? bytes : sizeof(*hello));
    text_make_plain(hello->release, sizeof(hello->release));
    text_make_plain(hello->node, sizeof(hello->node));
    if (roll_is_complete() || enrolled == MAX_NODES ||
        (!strcmp(hello->release, PACKAGE_VERSION) && tfind(&hello->rank, &by_rank, rank_compare)))
        return false;
    if (!tsearch(&hello->rank, &by_rank, rank_compare) ||
        !tsearch(hello->node, &by_name, name_compare))
        exit(EXIT_FAILURE);
    TAILQ_INSERT_TAIL(&roll, caller, others);
    caller->enrolled = true;
    caller->wire.max_bytes = MAX_NODEINFO_BYTES;
    enrolled++;
    connected++;
    tasks += hello->local_count;
    if (failed)
        failure_tell(caller);
    else
        hello_check(hello);
    return true;
}

static int caller_compare(const void *first, const void *second)
{
    return rank_compare(&nodeinfo_tasks((*(struct caller *const *)first)->nodeinfo)->rank,
                        &nodeinfo_tasks((*(struct caller *const *)second)->nodeinfo)->rank);
}

/* Only the first node gets the node infos. Sending them to every node would put the square of
 * the step's size through one login node. */
static void nodeinfos_deal(struct caller **nodes, size_t bytes)
{
    char *all = allocate(bytes), *end = all;

    qsort(nodes, enrolled, sizeof(*nodes), caller_compare);
    for (int node = 0; node < enrolled; node++)
        end = mempcpy(end, nodes[node]->nodeinfo, nodes[node]->nodeinfo->bytes);
    caller_send(nodes[0], MEETING_NODEINFOS, all, bytes);
    for (int node = 1; node < enrolled; node++)
        caller_send(nodes[node], MEETING_PARENT, nodes[parent_of(node)]->nodeinfo->public_key,
                    KEY_BYTES);
    free(all);
}

static void nodeinfo_take(struct caller *caller, const struct nodeinfo *nodeinfo, size_t bytes)
{
    static size_t all_bytes;
    struct error error;
    int node = 0;

    if (nodeinfo_check(nodeinfo, bytes, &error) < 0)
        failure_spread(NULL, error.text);
    else if ((all_bytes += nodeinfo->bytes) > MAX_NODEINFOS_BYTES)
        roll_fail("the node infos exceed %d MiB; use fewer tasks", MAX_NODEINFOS_BYTES >> 20);
    if (failed)
        return;
    caller->nodeinfo = memcpy(allocate(nodeinfo->bytes), nodeinfo, nodeinfo->bytes);
    if (++nodeinfos < enrolled || !roll_is_complete())
        return;
    struct caller **nodes = allocate(enrolled * sizeof(*nodes));

    TAILQ_FOREACH (caller, &roll, others)
        nodes[node++] = caller;
    nodeinfos_deal(nodes, all_bytes);
    free(nodes);
}

struct absentees {
    int count;
    struct error names;
};

static void absentee_note(const char *name, void *context)
{
    struct absentees *absent = context;

    if (!tfind(name, &by_name, name_compare) && absent->count++ < MAX_NAMED)
        error_append(&absent->names, "%s%s", absent->count > 1 ? ", " : "", name);
}

/* If nodes have not reported, replaces what follows the error's colon with their names. */
static void absentees_name(const char *list, struct error *cause)
{
    struct absentees absent = { 0 };
    char *colon = strchr(cause->text, ':');

    if (roll_is_complete() || !colon || !node_list_each(list, absentee_note, &absent) ||
        absent.count == 0)
        return;
    if (absent.count > MAX_NAMED)
        error_append(&absent.names, " and %d more", absent.count - MAX_NAMED);
    *colon = '\0';
    error_append(cause,
                 ": node%s %s did not report; check that gcoll " PACKAGE_VERSION
                 " is installed and in plugstack.conf there, and that no firewall hides srun",
                 absent.count > 1 ? "s" : "", absent.names.text);
}

static void report_take(struct caller *caller, char *data, size_t bytes)
{
    struct meeting_failure *report = (struct meeting_failure *)data;

    data[bytes - 1] = report->cause.text[ERROR_TEXT_BYTES - 1] = '\0';
    if (report->overdue && !failed)
        absentees_name(data + sizeof(*report), &report->cause);
    failure_spread(caller, report->cause.text);
}

void roll_hear(struct caller *caller, uint32_t kind, void *data, size_t bytes)
{
    if (kind == MEETING_NODEINFO && !caller->nodeinfo && !failed) {
        nodeinfo_take(caller, data, bytes);
    } else if (kind == MEETING_REPORT && bytes > sizeof(struct meeting_failure)) {
        report_take(caller, data, bytes);
    } else if (kind == MEETING_LEAVE) {
        caller->has_left = true;
        shutdown(caller->wire.watch.fd, SHUT_RDWR);
    }
}

bool roll_lose(struct caller *caller)
{
    bool died = !caller->has_left;

    caller->has_left = true;
    if (died)
        roll_fail("the gcoll-agent on %s died during the launch; look in that node's logs",
                  caller->hello.node);
    return --connected == 0 && roll_is_complete();
}
