/* Checks agents in, gathers their node infos, and spreads the first failure. */
#include "launch/meet/server.h"

#include <netinet/tcp.h>
#include <search.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "config/settings.h"
#include "util/ranges.h"
#include "util/socket.h"

enum {
    MAX_NAMED = 8,
    MAX_PENDING = 4096,
};

static bool all_are_here(const struct server *server)
{
    return server->member_count > 0 && server->tasks >= server->members[0]->hello.world_size;
}

static void member_send(struct member *member, enum meeting_kind kind, const void *data,
                        size_t bytes)
{
    if (!member->has_left)
        wire_send(&member->wire, kind, data, bytes);
}

static void failure_tell(struct member *member)
{
    struct server *server = member->server;

    server->failure.speaks = !server->spoken;
    server->spoken |= !member->has_left;
    member_send(member, MEETING_FAILED, &server->failure, sizeof(server->failure));
}

/* Ends the launch on every node, also on those that come later. A node that has reported a failure
 * is sure to be waiting for the reply, so that node prints the error. Otherwise rank 0's node does,
 * whose task prints an error itself if its agent dies too. */
static void failure_spread(struct server *server, struct member *reporter, const char *text)
{
    if (server->failed)
        return;
    server->failed = true;
    text_copy(server->failure.cause.text, ERROR_TEXT_BYTES, text);
    for (int i = 0; i < server->member_count && !reporter; i++)
        if (server->members[i]->hello.rank == 0)
            reporter = server->members[i];
    if (reporter)
        failure_tell(reporter);
    for (int i = 0; i < server->member_count; i++)
        if (server->members[i] != reporter)
            failure_tell(server->members[i]);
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

static int hello_check(const struct meeting_hello *hello, const struct meeting_hello *first,
                       struct error *error)
{
    if (strcmp(hello->release, PACKAGE_VERSION) != 0)
        return error_set(error,
                         "node %s has gcoll %s and srun has " PACKAGE_VERSION
                         "; install the same release on all nodes",
                         hello->node, hello->release);
    if (hello->exchange != first->exchange && hello->exchange != EXCHANGE_AUTO &&
        first->exchange != EXCHANGE_AUTO)
        return error_set(error,
                         "nodes %s and %s chose different exchanges; use --gcoll-exchange=direct",
                         first->node, hello->node);
    return 0;
}

/* False if the node has come already, or all nodes have. */
static bool member_check_in(struct member *member, const void *data, size_t bytes)
{
    struct server *server = member->server;
    struct meeting_hello *hello = &member->hello;
    struct error error;

    memcpy(hello, data, bytes < sizeof(*hello) ? bytes : sizeof(*hello));
    text_make_plain(hello->release, sizeof(hello->release));
    text_make_plain(hello->node, sizeof(hello->node));
    if (all_are_here(server) || server->member_count == MAX_NODES ||
        (!strcmp(hello->release, PACKAGE_VERSION) &&
         tfind(&hello->rank, &server->by_rank, rank_compare)))
        return false;
    allocated(tsearch(&hello->rank, &server->by_rank, rank_compare));
    allocated(tsearch(hello->node, &server->by_name, name_compare));
    listener_remove(&server->acceptor.listener, &member->pending);
    member->checked_in = true;
    member->wire.max_bytes = MAX_NODEINFO_BYTES;
    server->members[server->member_count++] = member;
    server->connected++;
    server->tasks += hello->local_count;
    /* Such a node never joins the fence. If the others did, Slurm's PMIx would find that node gone
     * and kill the step, perhaps before the error is printed. */
    server->about_to_fail |= hello->exchange == EXCHANGE_AUTO;
    if (server->failed)
        failure_tell(member);
    else if (hello_check(hello, &server->members[0]->hello, &error) < 0)
        failure_spread(server, NULL, error.text);
    else if (all_are_here(server) && !server->about_to_fail)
        for (int i = 0; i < server->member_count; i++)
            member_send(server->members[i], MEETING_ALL_HERE, NULL, 0);
    return true;
}

static int member_compare(const void *first, const void *second)
{
    return rank_compare(&nodeinfo_ranks((*(struct member *const *)first)->nodeinfo)->rank,
                        &nodeinfo_ranks((*(struct member *const *)second)->nodeinfo)->rank);
}

/* Only the first node gets the node infos. Sending them to every node would put the square of
 * the step's size through one login node. */
static void nodeinfos_send(struct server *server)
{
    struct member **nodes = server->members;
    char *all = allocate(server->nodeinfo_bytes), *end = all;

    qsort(nodes, server->member_count, sizeof(*nodes), member_compare);
    for (int node = 0; node < server->member_count; node++)
        end = mempcpy(end, nodes[node]->nodeinfo, nodes[node]->nodeinfo->bytes);
    member_send(nodes[0], MEETING_NODEINFOS, all, server->nodeinfo_bytes);
    for (int node = 1; node < server->member_count; node++)
        member_send(nodes[node], MEETING_PARENT, nodes[parent_of(node)]->nodeinfo->public_key,
                    KEY_BYTES);
    free(all);
}

static int nodeinfo_take(struct member *member, const struct nodeinfo *nodeinfo, size_t bytes,
                         struct error *error)
{
    struct server *server = member->server;

    if (nodeinfo_check(nodeinfo, bytes, error) < 0)
        return -1;
    if ((server->nodeinfo_bytes += nodeinfo->bytes) > MAX_NODEINFOS_BYTES)
        return error_set(error, "the node infos exceed %d MiB; use fewer tasks",
                         MAX_NODEINFOS_BYTES >> 20);
    member->nodeinfo = memcpy(allocate(nodeinfo->bytes), nodeinfo, nodeinfo->bytes);
    if (++server->nodeinfo_count == server->member_count && all_are_here(server))
        nodeinfos_send(server);
    return 0;
}

struct absentees {
    void *const *present; /* a tree of names */
    int count;
    struct error names;
};

static void absentee_note(const char *name, void *context)
{
    struct absentees *absent = context;

    if (!tfind(name, absent->present, name_compare) && absent->count++ < MAX_NAMED)
        error_append(&absent->names, "%s%s", absent->count > 1 ? ", " : "", name);
}

/* If nodes have not reported, replaces what follows the error's colon with their names. */
static void absentees_name(const struct server *server, const char *list, struct error *cause)
{
    struct absentees absent = { .present = &server->by_name };
    char *colon = strchr(cause->text, ':');

    if (all_are_here(server) || !colon || !node_list_each(list, absentee_note, &absent) ||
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

static void report_take(struct member *member, char *data, size_t bytes)
{
    struct meeting_failure *report = (struct meeting_failure *)data;

    data[bytes - 1] = report->cause.text[ERROR_TEXT_BYTES - 1] = '\0';
    if (report->overdue && !member->server->failed)
        absentees_name(member->server, data + sizeof(*report), &report->cause);
    failure_spread(member->server, member, report->cause.text);
}

static void withdrawal_take(struct server *server, struct meeting_withdrawal *withdrawal)
{
    if (sodium_memcmp(withdrawal->secret, server->withdrawal_secret, TICKET_LETTERS) != 0 ||
        all_are_here(server))
        return;
    text_make_plain(withdrawal->cause, sizeof(withdrawal->cause));
    server->spoken |= withdrawal->has_spoken;
    failure_spread(server, NULL, withdrawal->cause);
}

/* The wire has no key yet, because a withdrawal has no proof. False to hang up. */
static bool first_record_take(struct member *member, uint32_t kind, void *data, size_t bytes)
{
    const uint8_t *ticket = member->server->ticket;

    if (kind == MEETING_WITHDRAWAL && bytes == sizeof(struct meeting_withdrawal))
        withdrawal_take(member->server, data);
    if (kind != MEETING_HELLO || bytes < PROOF_BYTES ||
        !proof_holds(ticket, kind, data, bytes - PROOF_BYTES))
        return false;
    member->wire.key = ticket;
    return member_check_in(member, data, bytes - PROOF_BYTES);
}

static void member_record(struct wire *wire, uint32_t kind, void *data, size_t bytes)
{
    struct member *member = container_of(wire, struct member, wire);
    struct error error;

    if (!member->checked_in) {
        if (wire->key || !first_record_take(member, kind, data, bytes))
            shutdown(wire->watch.fd, SHUT_RDWR);
    } else if (kind == MEETING_NODEINFO && !member->nodeinfo && !member->server->failed) {
        if (nodeinfo_take(member, data, bytes, &error) < 0)
            failure_spread(member->server, NULL, error.text);
    } else if (kind == MEETING_REPORT && bytes > sizeof(struct meeting_failure)) {
        report_take(member, data, bytes);
    } else if (kind == MEETING_LEAVE) {
        member->has_left = true;
        shutdown(wire->watch.fd, SHUT_RDWR);
    }
}

/* An agent that is evicted dials again. */
static void pending_drop(struct pending *pending)
{
    struct member *member = container_of(pending, struct member, pending);

    listener_remove(&member->server->acceptor.listener, pending);
    wire_close(&member->wire);
    free(member);
}

static void member_ended(struct wire *wire, int cause)
{
    struct member *member = container_of(wire, struct member, wire);
    struct server *server = member->server;
    struct error error;

    (void)cause;
    if (!member->checked_in) {
        pending_drop(&member->pending);
        return;
    }
    wire_close(wire);
    if (!member->has_left) {
        member->has_left = true;
        error_format(&error,
                     "the gcoll-agent on %s died during the launch; look in that node's logs",
                     member->hello.node);
        failure_spread(server, NULL, error.text);
    }
    wire->watch.loop->stopped = --server->connected == 0 && all_are_here(server);
}

static void member_accepted(struct acceptor *acceptor, int fd)
{
    static const struct wire_handler handler = { member_record, member_ended };
    struct member *member = allocate(sizeof(*member));

    member->server = container_of(acceptor, struct server, acceptor);
    socket_option_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    wire_open(&member->wire, acceptor->watch.loop, fd, &handler, MAX_HELLO_BYTES);
    listener_add(&acceptor->listener, &member->pending);
}

static void descriptors_exhausted(struct acceptor *acceptor)
{
    failure_spread(container_of(acceptor, struct server, acceptor), NULL,
                   "srun's limit of open files is below the number of nodes; raise `ulimit -Hn`");
}

void server_start(struct server *server, struct loop *loop, int listener)
{
    server->acceptor = (struct acceptor){ { MAX_PENDING, .evict = pending_drop },
                                          member_accepted,
                                          .exhausted = descriptors_exhausted };
    acceptor_start(&server->acceptor, loop, listener);
}
