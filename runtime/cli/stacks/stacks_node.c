/* Reads the stacks of all processes of this machine's tasks. Each is read by a child of its own, so
 * that they wait together, and one that hangs or crashes costs no other its stack. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/stacks/stacks.h"
#include "util/clock.h"
#include "util/machine_file.h"

enum {
    MAX_READERS = 128,
    DISK_POLLS = 50,
    DISK_POLL_US = 10000
};

struct reader {
    pid_t pid;
    int result; /* a file, for the process with its stacks */
    json_t *process;
};

static void note_add(struct error *note, const char *text)
{
    if (text[0])
        error_append(note, "%s%s", note->text[0] ? "; " : "", text);
}

/* All that the kernel tells of a process that may not be traced. */
static void kernel_state_note(pid_t pid, char state, struct error *note)
{
    char function[128];

    machine_file_read(function, sizeof(function), "/proc/%d/wchan", pid);
    note_add(note, state == 'D'   ? "waits for a disk or a driver"
                   : state == 'R' ? "running"
                   : state        ? "asleep"
                                  : "has ended");
    if (function[0] && function[0] != '0')
        error_append(note, ", in the kernel's %s", function);
}

static void process_read(json_t *process)
{
    pid_t pid = (pid_t)json_number_at(process, "pid");
    struct error note = { "" }, no_native = { "" }, no_python = { "" };
    struct native_stack *native = NULL;
    char state;

    /* In this state a thread cannot be stopped, and takes no signal. */
    for (int i = 0; (state = thread_stat_read(pid, pid).state) == 'D' && i < DISK_POLLS; i++)
        usleep(DISK_POLL_US);
    bool stopped = state == 'T' || state == 't';

    json_object_set_new(process, "stopped", json_boolean(stopped));
    if (state != 'D')
        native = native_stack_take(pid, &no_native);
    /* An interpreter that was stopped in its own code may have half-made frames. */
    python_stack_add(pid, native && !native_stack_is_in_python(native), process, &no_python);
    bool has_python = json_object_get(process, "python");

    if (native)
        json_object_set_new(process, "native", native_stack_name(native, has_python));
    if (state == 'D' || (!native && !has_python && !stopped))
        kernel_state_note(pid, state, &note);
    note_add(&note, no_python.text);
    note_add(&note, has_python ? "" : no_native.text);
    json_object_set_new(process, "note", note.text[0] ? stacks_string(note.text) : json_null());
}

static struct reader reader_start(json_t *process, int64_t deadline_ms)
{
    struct reader reader = { .result = memfd_create("gcoll-result", MFD_CLOEXEC),
                             .process = process };

    if (reader.result < 0 || (reader.pid = fork()) < 0)
        cli_fail(EXIT_FAILURE, "cannot start a process to read a stack: %s", strerror(errno));
    if (reader.pid > 0)
        return reader;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(clock_ms_until(deadline_ms) / 1000 + 1);
    process_read(process);
    char *text = json_dumps(process, JSON_COMPACT);

    _exit(!text || write(reader.result, text, strlen(text)) < 0);
}

static void reader_finish(struct reader reader)
{
    FILE *result = fdopen(reader.result, "r");

    waitpid(reader.pid, NULL, 0);
    if (!result)
        cli_fail(EXIT_FAILURE, "out of memory");
    rewind(result);
    json_t *read = json_loadf(result, 0, NULL);

    json_object_update(reader.process, read);
    json_decref(read);
    fclose(result);
}

static void processes_read(const json_t *processes, int64_t deadline_ms)
{
    struct reader readers[MAX_READERS];
    size_t started = 0, finished = 0;
    json_t *process;
    size_t i;

    json_array_foreach (processes, i, process) {
        json_object_set_new(process, "note", json_string("not read in time; raise --timeout"));
        if (started - finished == MAX_READERS)
            reader_finish(readers[finished++ % MAX_READERS]);
        if (clock_ms() < deadline_ms)
            readers[started++ % MAX_READERS] = reader_start(process, deadline_ms);
    }
    while (finished < started)
        reader_finish(readers[finished++ % MAX_READERS]);
}

/* Appends an object for each task that lives, with its snapshot, ranks and processes. */
static void tasks_list(json_t *snapshot, const json_t *children, json_t *tasks)
{
    json_t *task = NULL, *rank;
    size_t i;

    json_object_set_new(snapshot, "stacks", json_object());
    json_object_set_new(snapshot, "collectives", json_object());
    json_array_foreach (json_object_get(snapshot, "ranks"), i, rank) {
        json_int_t pid = json_number_at(rank, "task");

        if (pid && pid != json_number_at(task, "pid"))
            json_array_append_new(tasks, task = json_pack("{s:I, s:O, s:o}", "pid", pid, "snapshot",
                                                          snapshot, "processes",
                                                          process_tree_list(children, (pid_t)pid)));
        if (pid)
            json_array_append(json_array_at(task, "ranks"), rank);
    }
}

void stacks_gather(json_t *snapshots, int timeout_seconds)
{
    json_t *children = process_children_list(), *tasks = json_array(), *all = json_array(), *each;
    size_t i;

    signal(SIGCHLD, SIG_DFL);
    json_array_foreach (snapshots, i, each)
        tasks_list(each, children, tasks);
    json_array_foreach (tasks, i, each)
        json_array_extend(all, json_object_get(each, "processes"));
    /* The other half is for srun and the agents. */
    processes_read(all, clock_ms() + timeout_seconds * 1000L / 2);
    json_array_foreach (tasks, i, each)
        stacks_add_task(json_object_get(each, "snapshot"), json_object_get(each, "ranks"),
                        json_object_get(each, "processes"));
    json_decref(all);
    json_decref(tasks);
    json_decref(children);
}
