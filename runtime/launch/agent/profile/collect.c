/* Both ends of a visit to the collector, and the collector's waiting and writing. */
#include "launch/agent/profile/collect.h"

#include <stdlib.h>
#include <unistd.h>

#include "launch/agent/diagnostics.h"
#include "launch/agent/overlay/connector.h"
#include "launch/agent/profile/network.h"
#include "launch/agent/profile/summary.h"
#include "launch/agent/profile/trace.h"
#include "proto/forwarded.h"
#include "util/clock.h"
#include "util/thread.h"

enum {
    /* For the reports to arrive: those of a profile, and those for the log alone. */
    HANDOVER_MS = 5000,
    BRIEF_HANDOVER_MS = 1000,
    /* For the other nodes to end by themselves: after a failure, and otherwise. */
    FAILED_ENDS_MS = 2000,
    ENDS_MS = AGENT_DELIVERY_LIMIT_MS - 60000,
    WRITER_POLL_MS = 2,
    /* The fastest round trip counts. */
    PINGS = 16,
};

/* The collector answers each with a record of the same kind. */
enum visit_record {
    VISIT_PING,  /* a struct ping */
    VISIT_REPORT /* a struct node_report; the answer is empty */
};

struct ping {
    int64_t sent_ns, step_ns; /* by the visitor's clock, and the collector's */
};

/* The collector's end of a visit. */
struct visitor {
    struct profile *profile;
    struct wire wire;
    uint32_t node;
    LIST_ENTRY(visitor) others;
};

static bool is_collector(const struct profile *profile)
{
    return profile->step->args.task.rank == 0;
}

static int collector_node(const struct profile *profile)
{
    return (int)table_ranks(profile->step->plan.table)[0].node;
}

static bool has_gone(const struct profile *profile, int node)
{
    return node_is_gone(&profile->programs->links->paths, node);
}

static int64_t handover_ms(const struct profile *profile)
{
    return profile->pages.memory ? HANDOVER_MS : BRIEF_HANDOVER_MS;
}

static bool failure_kills_profile(const struct profile *profile)
{
    return profile->pages.memory && getenv(FORWARDED_KILL_ON_BAD_EXIT);
}

static void parent_tell_state(enum profile_state state)
{
    send(CONTROL_SOCKET_FD, (char[]){ '\0', (char)state }, 2, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void outcome_tell(const struct profile *profile, struct node_report *const *reports)
{
    struct error line = profile->outcome;

    error_append(&line, "; ");
    network_sum_up(profile->ports, reports, &line);
    parent_tell(line.text);
}

static void clock_set(struct profile *profile, struct clock_reading reading)
{
    profile->clock[0] = profile->clock[1] = reading;
    for (uint32_t local = 0; local < profile->pages.count; local++)
        page_at(&profile->pages, local)->origin_ns =
            (uint64_t)reading.own_ns - (uint64_t)reading.step_ns;
}

static void stage_enter(struct profile *profile, enum profile_stage stage, int64_t for_ms)
{
    profile->stage = stage;
    profile->stage_ends_ms = clock_ms() + for_ms;
    timer_set(&profile->timer, 0);
}

static struct node_report *own_report(const struct profile *profile)
{
    const struct programs *programs = profile->programs;
    struct node_report *report = report_make(&profile->pages, profile->clock, clock_ns());

    report->mbps = network_mbps(profile->step);
    memcpy(report->use, profile->ports->use, sizeof(report->use));
    links_add_use(programs->links, report->use[RAILS_IP]);
    report->fell_back = programs_add_use(programs, report->use[RAILS_FABRIC]);
    for (uint32_t local = 0; local < report->rank_count; local++)
        report_ranks(report)[local].is_running = !programs->tasks->ranks[local]->task->exited;
    return report;
}

/* The visitor's side. */

static void visit_continue(struct profile *profile)
{
    if (profile->pages.memory && profile->pings < PINGS) {
        wire_send(&profile->wire, VISIT_PING, &(struct ping){ .sent_ns = clock_ns() },
                  sizeof(struct ping));
        return;
    }
    if (profile->pings && !profile->clock[0].error_ns)
        clock_set(profile, profile->best);
    else if (profile->pings)
        profile->clock[1] = profile->best;
    if (profile->stage != PROFILE_AWAITS_HANDOVER || profile->has_reported) {
        shutdown(profile->wire.watch.fd, SHUT_RDWR);
        return;
    }
    struct node_report *report = own_report(profile);

    wire_send(&profile->wire, VISIT_REPORT, report,
              report_bytes(report->rank_count, report->comm_count, report->run_count));
    free(report);
    profile->has_reported = true;
}

static void visit_record(struct wire *wire, uint32_t kind, void *data, size_t bytes)
{
    struct profile *profile = container_of(wire, struct profile, wire);
    const struct ping *ping = data;
    int64_t now_ns = clock_ns();

    if (kind == VISIT_PING && bytes == sizeof(*ping) && ping->sent_ns > 0 &&
        ping->sent_ns < now_ns) {
        int64_t half_ns = (now_ns - ping->sent_ns + 1) / 2;

        if (profile->pings++ == 0 || half_ns < profile->best.error_ns)
            profile->best = (struct clock_reading){ now_ns - half_ns, ping->step_ns, half_ns };
        visit_continue(profile);
    } else {
        shutdown(wire->watch.fd, SHUT_RDWR);
    }
}

static void visit_ended(struct wire *wire, int cause)
{
    struct profile *profile = container_of(wire, struct profile, wire);

    wire_close(wire);
    profile->is_visiting = false;
    profile->has_reported |= cause && profile->stage == PROFILE_AWAITS_HANDOVER;
    timer_set(&profile->timer, 0);
}

static void visit_dialled(void *context, int fd, int reply)
{
    static const struct wire_handler handler = { visit_record, visit_ended };
    struct profile *profile = context;

    if (fd >= 0) {
        wire_open(&profile->wire, profile->step->loop, fd, &handler, sizeof(struct ping));
        profile->pings = 0;
        visit_continue(profile);
        return;
    }
    log_write(&profile->step->log, LEVEL_DEBUG, "rank 0's node takes no report (%d)", reply);
    profile->is_visiting = false;
    profile->has_reported |= profile->stage == PROFILE_AWAITS_HANDOVER;
    timer_set(&profile->timer, 0);
}

static void visit_start(struct profile *profile)
{
    profile->is_visiting = true;
    connector_start_for(PURPOSE_PROFILE, profile->ports->tree->handshake, collector_node(profile),
                        (uint32_t)handover_ms(profile), visit_dialled, profile);
}

static void visitor_advance(struct profile *profile, int64_t left_ms)
{
    if (profile->stage != PROFILE_AWAITS_HANDOVER)
        return;
    if (left_ms <= 0 || (profile->has_reported && !profile->is_visiting) ||
        has_gone(profile, collector_node(profile))) {
        profile->stage = PROFILE_DONE;
        return;
    }
    if (!profile->is_visiting)
        visit_start(profile);
    timer_set(&profile->timer, left_ms);
}

/* The collector's side. */

static void visitor_record(struct wire *wire, uint32_t kind, void *data, size_t bytes)
{
    struct visitor *visitor = container_of(wire, struct visitor, wire);
    struct profile *profile = visitor->profile;
    uint32_t ranks = table_nodes(profile->step->plan.table)[visitor->node].count;

    if (kind == VISIT_PING && bytes == sizeof(struct ping)) {
        ((struct ping *)data)->step_ns = clock_ns() - profile->clock[0].own_ns;
        wire_send(wire, VISIT_PING, data, bytes);
        return;
    }
    if (kind == VISIT_REPORT && profile->stage < PROFILE_WRITES &&
        !profile->reports[visitor->node] && report_check(data, bytes, ranks)) {
        profile->reports[visitor->node] = memcpy(allocate(bytes), data, bytes);
        timer_set(&profile->timer, 0);
    }
    wire_send(wire, VISIT_REPORT, NULL, 0);
}

static void visitor_ended(struct wire *wire, int cause)
{
    struct visitor *visitor = container_of(wire, struct visitor, wire);

    (void)cause;
    wire_close(wire);
    LIST_REMOVE(visitor, others);
    free(visitor);
}

static enum reply visitor_check(void *context, const struct hello *hello)
{
    const struct profile *profile = context;

    (void)hello;
    return profile->reports && profile->step->plan.table ? REPLY_ACCEPTED : REPLY_BUSY;
}

static void visitor_adopt(void *context, const struct hello *hello, int fd)
{
    static const struct wire_handler handler = { visitor_record, visitor_ended };
    struct visitor *visitor = allocate(sizeof(*visitor));
    struct profile *profile = context;
    const struct step_table *table = profile->step->plan.table;
    size_t ranks = table_nodes(table)[hello->from_node].count;

    *visitor = (struct visitor){ profile, .node = hello->from_node };
    LIST_INSERT_HEAD(&profile->visitors, visitor, others);
    wire_open(&visitor->wire, profile->step->loop, fd, &handler,
              report_bytes(ranks, REPORT_COMMS, ranks * trace_run_room(table->rank_count)));
}

/* Says why if the stream has failed. */
static bool output_close(FILE *file, const char *path)
{
    bool has_failed = ferror(file);

    if (fclose(file) == 0 && !has_failed)
        return true;
    dprintf(USER_STDERR_FD, "gcoll: warning: cannot write %s: %s\n", path, strerror(errno));
    return false;
}

static void summary_write(const struct profile *profile)
{
    const struct settings *settings = &profile->step->args.settings;
    json_t *summary =
        summary_make(profile->step->plan.table, profile->reports,
                     (double)(clock_ns() - profile->clock[0].own_ns) / 1e9, settings->mpi);
    bool wants_table = !strcmp(settings->profile, PROFILE_TO_STDERR);

    json_object_update(summary, profile->network);
    if (!wants_table) {
        FILE *file = allocated(fdopen(PROFILE_FD, "w"));

        json_dumpf(summary, file, JSON_INDENT(1) | JSON_REAL_PRECISION(9));
        fputc('\n', file);
        wants_table = !output_close(file, settings->profile);
    }
    if (wants_table) {
        FILE *file = allocated(fdopen(dup(USER_STDERR_FD), "w"));

        /* In one piece, also on a terminal. */
        setvbuf(file, NULL, _IOFBF, BUFSIZ);
        summary_print(summary, file);
        fclose(file);
    }
    json_decref(summary);
}

/* On a thread, because a file system may block, and the task parent needs its heartbeats. Nothing
 * changes the reports any more. */
static void *outputs_write(void *context)
{
    struct profile *profile = context;
    const struct settings *settings = &profile->step->args.settings;

    if (settings->profile[0])
        summary_write(profile);
    if (settings->trace[0]) {
        FILE *file = allocated(fdopen(TRACE_FD, "w"));

        trace_write(profile->step->plan.table, profile->reports, file);
        output_close(file, settings->trace);
    }
    profile->is_written = true;
    return NULL;
}

static void reports_conclude(struct profile *profile)
{
    profile->reports[profile->step->node] = own_report(profile);
    outcome_tell(profile, profile->reports);
    if (!profile->pages.memory) {
        profile->stage = PROFILE_DONE;
        return;
    }
    profile->network = network_describe(profile->ports, profile->reports);
    stage_enter(profile, PROFILE_WRITES, 0);
    if (thread_start("gcoll-profile", outputs_write, profile) != 0)
        outputs_write(profile);
}

static bool reports_are_in(struct profile *profile)
{
    int nodes = profile->step->plan.node_map.node_count;

    while (profile->accounted < nodes &&
           (profile->accounted == profile->step->node || profile->reports[profile->accounted] ||
            has_gone(profile, profile->accounted)))
        profile->accounted++;
    return profile->accounted == nodes;
}

static void collector_advance(struct profile *profile, int64_t left_ms)
{
    struct tree *tree = profile->ports->tree;

    if (profile->stage == PROFILE_RECORDS || profile->stage == PROFILE_DONE)
        return;
    if (profile->stage == PROFILE_WRITES && !profile->is_written) {
        timer_set(&profile->timer, WRITER_POLL_MS);
    } else if (profile->stage == PROFILE_WRITES) {
        profile->stage = PROFILE_DONE;
        if (failure_kills_profile(profile))
            tree_publish(tree, &(struct event){ .kind = EVENT_PROFILE_WRITTEN });
    } else if (reports_are_in(profile) ||
               (left_ms <= 0 && profile->stage == PROFILE_AWAITS_HANDOVER)) {
        reports_conclude(profile);
    } else if (left_ms <= 0) {
        stage_enter(profile, PROFILE_AWAITS_HANDOVER, handover_ms(profile));
        tree_publish(tree, &(struct event){ .kind = EVENT_REPORTS_WANTED });
    } else {
        timer_set(&profile->timer, left_ms);
    }
}

static void profile_advance(struct timer *timer)
{
    struct profile *profile = container_of(timer, struct profile, timer);
    int64_t left_ms = profile->stage_ends_ms - clock_ms();

    if (is_collector(profile))
        collector_advance(profile, left_ms);
    else
        visitor_advance(profile, left_ms);
}

/* All nodes are ready at about one moment, so until a node has read the collector's clock, its own
 * guess is near. */
static void step_time_begin(struct profile *profile)
{
    if (profile->clock[0].own_ns)
        return;
    clock_set(profile, (struct clock_reading){ .own_ns = clock_ns() });
    if (is_collector(profile))
        profile->reports =
            allocate(profile->step->plan.node_map.node_count * sizeof(*profile->reports));
}

void profile_begin(struct profile *profile, const char *outcome)
{
    const struct step *step = profile->step;
    struct pages *pages = &profile->pages;

    step_time_begin(profile);
    error_format(&profile->outcome, "%s", outcome);
    if (agent_args_have_profile(&step->args)) {
        pages->run_room =
            step->args.settings.trace[0] ? trace_run_room(step->plan.table->rank_count) : 0;
        if (!(pages->memory =
                  programs_add_profile(profile->programs, profile_page_bytes(pages->run_room))))
            fatal("make the memory for the profile");
        pages->count = profile->programs->tasks->rank_count;
        for (uint32_t local = 0; local < pages->count; local++)
            page_at(pages, local)->run_room = pages->run_room;
        clock_set(profile, profile->clock[0]);
        if (!is_collector(profile))
            visit_start(profile);
    }
    if (failure_kills_profile(profile))
        parent_tell_state(PROFILE_IS_DUE);
    outcome_tell(profile, NULL);
    /* A node whose launch is slow may have missed what ends the step. */
    for (const struct kept_event *kept = STAILQ_FIRST(&profile->ports->tree->events.kept); kept;
         kept = STAILQ_NEXT(kept, next))
        profile_take_event(profile, &kept->event);
}

void profile_take_event(struct profile *profile, const struct event *event)
{
    if (event->kind == EVENT_ALL_READY && profile->step->plan.node_map.nodeinfos)
        step_time_begin(profile);
    if (!profile->outcome.text[0])
        return;
    bool is_loss = event->kind == EVENT_NODE_LOST || event->kind == EVENT_NODE_FINISHED;

    if (event->kind == EVENT_PROFILE_WRITTEN ||
        (is_loss && (int)event->node_lost.node == collector_node(profile) &&
         failure_kills_profile(profile)))
        parent_tell_state(PROFILE_IS_WRITTEN);
    if (event->kind == EVENT_REPORTS_WANTED && profile->stage == PROFILE_RECORDS)
        stage_enter(profile, PROFILE_AWAITS_HANDOVER, handover_ms(profile));
    else if (event->kind == EVENT_RANKS_FAILED && is_collector(profile) &&
             profile->stage <= PROFILE_AWAITS_ENDS && failure_kills_profile(profile))
        stage_enter(profile, PROFILE_AWAITS_ENDS, 0);
    else if (is_loss)
        timer_set(&profile->timer, 0);
}

void profile_program_closed(struct profile *profile, const struct rank *rank)
{
    if (profile->pages.memory)
        page_settle(&profile->pages, rank->local, clock_ns());
}

void profile_finish(struct profile *profile, bool task_failed)
{
    const struct tasks *tasks = profile->programs->tasks;
    bool has_news = profile->pages.memory;

    for (int local = 0; local < tasks->rank_count; local++)
        has_news |= tasks->ranks[local]->programs > 0;
    if (!profile->outcome.text[0]) {
        profile->stage = PROFILE_DONE;
        return;
    }
    if (!is_collector(profile))
        outcome_tell(profile, NULL);
    if (profile->stage != PROFILE_RECORDS)
        return;
    if (!is_collector(profile))
        stage_enter(profile, has_news ? PROFILE_AWAITS_HANDOVER : PROFILE_DONE,
                    handover_ms(profile));
    else if (!has_news || reports_are_in(profile))
        reports_conclude(profile);
    else
        stage_enter(profile, PROFILE_AWAITS_ENDS,
                    !profile->pages.memory ? 0
                    : task_failed          ? FAILED_ENDS_MS
                                           : ENDS_MS);
}

bool profile_is_done(const struct profile *profile)
{
    return profile->stage == PROFILE_DONE;
}

void profile_init(struct profile *profile, struct programs *programs, struct port_states *ports)
{
    const struct step *step = programs->step;

    *profile =
        (struct profile){ step, programs, ports, .timer = { step->loop, .due = profile_advance } };
    ports->tree->handshake->services[PURPOSE_PROFILE] =
        (struct service){ profile, visitor_check, visitor_adopt };
}
