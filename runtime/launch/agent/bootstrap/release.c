/* Builds each task's plan (binding and variables) and rank 0's report, and sends them. */
#include "launch/agent/bootstrap/release.h"

#include <stdlib.h>
#include <unistd.h>

#include "launch/agent/bootstrap/exports.h"
#include "launch/agent/bootstrap/own_nodeinfo.h"
#include "launch/agent/client.h"

struct text {
    FILE *stream;
    char *data;
    size_t size;
};

static void text_open(struct text *text)
{
    if (!(text->stream = open_memstream(&text->data, &text->size)))
        exit(EXIT_FAILURE);
}

/* Returns a descriptor, or -1 with errno. */
static int text_seal(struct text *text, const char *name)
{
    fclose(text->stream);
    int fd = sealed_create(name, text->data, text->size);

    free(text->data);
    return fd;
}

static void binding_plan(const struct task *task, struct task_plan *plan)
{
    const struct task_placement *placed = &own_node.placement.tasks[task->local];
    hwloc_const_nodeset_t all_memory =
        hwloc_topology_get_allowed_nodeset(own_node.machine.topology);

    plan->bind_cpus = own_node.binds && !hwloc_bitmap_iszero(placed->cpus);
    plan->prefer_memory = own_node.binds && !task_hello(task)->has_memory_policy &&
                          !hwloc_bitmap_iszero(placed->numa) &&
                          !hwloc_bitmap_isincluded(all_memory, placed->numa);
    hwloc_bitmap_to_ulongs(placed->cpus, sizeof(plan->cpus) / sizeof(plan->cpus[0]), plan->cpus);
    hwloc_bitmap_to_ulongs(placed->numa, sizeof(plan->numa) / sizeof(plan->numa[0]), plan->numa);
}

static int plan_seal(const struct task *task, uint64_t fabric_rails)
{
    struct task_plan plan = { 0 };
    struct text text;

    binding_plan(task, &plan);
    text_open(&text);
    fwrite(&plan, sizeof(plan), 1, text.stream);
    exports_write(task, fabric_rails, text.stream);
    return text_seal(&text, "gcoll-plan");
}

/* What rank 0 prints on standard error: the report, or else the warnings. */
static int output_seal(const struct phase_time *phases, int phase_count)
{
    const struct settings *settings = &agent.agent_args.settings;
    json_t *report =
        settings->report ? report_build(&agent.step_plan, settings, phases, phase_count) : NULL;
    struct error warnings;
    struct text text;

    text_open(&text);
    if (settings->report == REPORT_JSON) {
        json_dumpf(report, text.stream, JSON_REAL_PRECISION(6));
        fputc('\n', text.stream);
    } else if (settings->report == REPORT_TABLE) {
        report_print_table(report, text.stream);
    } else {
        step_plan_warnings(&agent.step_plan, settings, &warnings);
        for (char *rest = warnings.text, *line; (line = strsep(&rest, "\n"));)
            if (*line)
                fprintf(text.stream, "gcoll: warning: %s\n", line);
    }
    json_decref(report);
    return text_seal(&text, "gcoll-output");
}

/* The task's socket is empty, so this cannot block. A task that has gone is no failure here. */
static int task_release(struct task *task, int plan_fd, int output_fd)
{
    int fds[] = { plan_fd, output_fd };
    int result = plan_fd < 0 || (task->rank == 0 && output_fd < 0) ? -1 : 0;

    if (result == 0 && task->launcher &&
        message_send(task->launcher->watch.fd, &(struct message){ .kind = MESSAGE_TASK_PLAN }, fds,
                     task->rank == 0 ? 2 : 1) < 0 &&
        errno != EPIPE)
        result = -1;
    for (int i = 0; i < 2; i++)
        if (fds[i] >= 0)
            close(fds[i]);
    sealed_unmap(&task->hello);
    return result;
}

int tasks_release(const struct phase_time *phases, int phase_count, struct error *error)
{
    const struct step_table *table = agent.step_plan.table;
    uint64_t fabric_rails[MAX_LOCAL_TASKS];

    if (rails_share(&agent.step_plan.fabric, agent.node, fabric_rails, error) < 0)
        return -1;
    transport_plan_ports(&agent.step_plan.transport, agent.node, agent.step_plan.table);
    if ((agent.table_fd = sealed_create("gcoll-table", table, table->bytes)) < 0)
        return error_set(error, "the step table cannot be stored: %s", cause_text(errno));
    for (int i = 0; i < agent.task_count; i++) {
        struct task *task = agent.by_rank[i];

        if (task_release(task, plan_seal(task, fabric_rails[i]),
                         task->rank == 0 ? output_seal(phases, phase_count) : -1) < 0)
            return error_set(error, "a task's plan cannot be sent: %s", cause_text(errno));
    }
    placement_destroy(&own_node.placement);
    machine_destroy(&own_node.machine);
    return 0;
}
