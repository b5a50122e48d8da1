/* Decides which of a task's processes are ranks, and makes their rows. A process that is a rank
 * gets its "number". What runs beneath a rank, such as a DataLoader's worker, goes into that rank's
 * row, and the launchers above the ranks are left out. */
#include "cli/stacks/stacks.h"
#include "util/text.h"

static json_t *parent_of(const json_t *processes, const json_t *process)
{
    return json_array_get(processes, (size_t)json_number_at(process, "parent"));
}

/* The process itself if it is a rank, else the nearest rank above it, or NULL. */
static json_t *rank_at_or_above(const json_t *processes, json_t *process)
{
    while (process && !json_object_get(process, "number"))
        process = parent_of(processes, process);
    return process;
}

static void rank_mark(const json_t *processes, json_t *process, json_t *number)
{
    json_object_set(process, "number", number);
    while ((process = parent_of(processes, process)))
        json_object_set_new(process, "above", json_true());
}

static json_t *attached_number(const json_t *ranks, const json_t *process)
{
    json_t *rank;
    size_t i;

    json_array_foreach (ranks, i, rank)
        if (json_is_true(json_object_get(rank, "attached")) &&
            json_number_at(rank, "pid") == json_number_at(process, "pid"))
            return json_object_get(rank, "rank");
    return NULL;
}

/* Without --gcoll-workers, gcoll does not number a launcher's workers, so PyTorch's or the
 * launcher's number counts. */
static json_t *worker_number(const json_t *ranks, const json_t *process)
{
    json_t *declared = json_array_get(ranks, (size_t)json_number_at(process, "LOCAL_RANK"));

    if (json_array_size(ranks) > 1 && json_object_get(process, "LOCAL_RANK") && declared)
        return json_object_get(declared, "rank");
    if (json_object_get(process, "rank"))
        return json_object_get(process, "rank");
    if (json_object_get(process, "RANK"))
        return json_object_get(process, "RANK");
    return json_object_get(json_array_get(ranks, 0), "rank");
}

static bool is_python(const json_t *process)
{
    return starts_with(json_text_at(process, "name"), "python");
}

/* Of the programs that a script has started side by side, the Python, or else the busiest. A Python
 * further down counts if it is busier than what wraps it, such as a container's starter. */
static json_t *main_process(const json_t *processes)
{
    json_t *best = NULL, *each;
    size_t i;

    json_array_foreach (processes, i, each) {
        bool busier = json_number_at(each, "cpu") > json_number_at(best, "cpu");
        bool better = is_python(each) == is_python(best) ? busier : is_python(each);

        if (parent_of(processes, each))
            better = busier && !is_python(best) && is_python(each);
        if (!best || better)
            best = each;
    }
    return best;
}

static void ranks_find(const json_t *ranks, const json_t *processes)
{
    json_t *first = json_object_get(json_array_get(ranks, 0), "rank"), *last = NULL, *each;
    size_t i, count = 0;

    json_array_foreach (processes, i, each) {
        if (attached_number(ranks, each))
            rank_mark(processes, each, attached_number(ranks, each));
        else if (json_object_get(each, "rank"))
            rank_mark(processes, each, worker_number(ranks, each));
    }
    json_array_foreach (processes, i, each) {
        if (json_is_true(json_object_get(each, "launched")) && !json_object_get(each, "above") &&
            !rank_at_or_above(processes, each))
            rank_mark(processes, each, worker_number(ranks, each));
        if (json_object_get(each, "number")) {
            last = each;
            count++;
        }
    }
    /* A task's own program has the task's rank, also if it is in a smaller world of its own. */
    if (count == 0 && main_process(processes))
        rank_mark(processes, main_process(processes), first);
    else if (count == 1 && !parent_of(processes, last) && json_array_size(ranks) == 1)
        rank_mark(processes, last, first);
}

static json_t *members_of(const json_t *snapshot, const json_t *rank, const json_t *process)
{
    return json_pack("[{s:O?, s:O, s:O}]", "rank", json_object_get(rank, "number"), "node",
                     json_object_get(snapshot, "node"), "pid", json_object_get(process, "pid"));
}

static json_t *process_row(const json_t *snapshot, const json_t *rank, const json_t *process)
{
    json_t *frames = json_array();

    json_array_extend(frames, json_object_get(process, "native"));
    json_array_extend(frames, json_object_get(process, "python"));
    return json_pack(
        "{s:s, s:O, s:b, s:O?, s:o, s:o}", "kind", rank == process ? "rank" : "process", "program",
        json_object_get(process, "name"), "stopped",
        json_is_true(json_object_get(process, "stopped")), "note", json_object_get(process, "note"),
        "frames", frames, "processes", members_of(snapshot, rank, process));
}

static void threads_add(const json_t *snapshot, const json_t *rank, json_t *rows)
{
    json_t *frames;
    size_t i;

    json_array_foreach (json_object_get(rank, "threads"), i, frames)
        stack_rows_add(rows,
                       json_pack("{s:s, s:O, s:b, s:n, s:O, s:o}", "kind", "thread", "program",
                                 json_object_get(rank, "name"), "stopped", false, "note", "frames",
                                 frames, "processes", members_of(snapshot, rank, rank)));
}

static void rank_add(json_t *snapshot, const json_t *processes, const json_t *rank)
{
    json_t *row = process_row(snapshot, rank, rank), *beneath = json_object(), *each;
    size_t i;

    json_array_foreach (processes, i, each)
        if (each != rank && rank_at_or_above(processes, each) == rank &&
            !json_object_get(each, "above"))
            stack_rows_add(beneath, process_row(snapshot, rank, each));
    threads_add(snapshot, rank, beneath);
    json_object_set_new(row, "beneath", beneath);
    stack_rows_add(json_object_get(snapshot, "stacks"), row);
    json_array_foreach (json_object_get(rank, "collectives"), i, each) {
        json_object_set_new(each, "processes", members_of(snapshot, rank, rank));
        collective_rows_add(json_object_get(snapshot, "collectives"), json_incref(each));
    }
}

void stacks_add_task(json_t *snapshot, const json_t *ranks, json_t *processes)
{
    json_t *each;
    size_t i;

    ranks_find(ranks, processes);
    json_array_foreach (processes, i, each) {
        const json_t *rank = rank_at_or_above(processes, each);

        if (rank == each)
            rank_add(snapshot, processes, rank);
        else if (!rank && (!json_object_get(each, "above") ||
                           json_is_true(json_object_get(each, "stopped"))))
            stack_rows_add(json_object_get(snapshot, "stacks"), process_row(snapshot, NULL, each));
    }
}
