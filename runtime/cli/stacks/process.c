/* Lists the processes beneath a task, from /proc. */
#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "cli/stacks/stacks.h"
#include "util/machine_file.h"
#include "util/text.h"

enum {
    MAX_TASK_PROCESSES = 1024,
    PID_TEXT_BYTES = 16
};

/* As proc(5) numbers them. */
enum {
    PARENT_FIELD = 4,
    USER_TIME_FIELD = 14,
    SYSTEM_TIME_FIELD = 15,
    START_FIELD = 22
};

/* In /proc/PID/stat the fields follow the process's name, which may hold any character. */
struct thread_stat thread_stat_read(pid_t pid, pid_t thread)
{
    char text[1024], *at = NULL;
    long fields[START_FIELD + 1] = { 0 };

    if (machine_file_read(text, sizeof(text), "/proc/%d/task/%d/stat", pid, thread))
        at = strrchr(text, ')');
    if (!at || !at[1] || !at[2])
        return (struct thread_stat){ 0 };
    char state = at[2];

    at += 3;
    for (int field = PARENT_FIELD; field <= START_FIELD; field++)
        fields[field] = strtol(at, &at, 10);
    long hertz = sysconf(_SC_CLK_TCK);
    struct timespec now;

    clock_gettime(CLOCK_BOOTTIME, &now);
    return (struct thread_stat){
        state, (pid_t)fields[PARENT_FIELD],
        .cpu_ms = (fields[USER_TIME_FIELD] + fields[SYSTEM_TIME_FIELD]) * 1000 / hertz,
        .age_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000 - fields[START_FIELD] * 1000 / hertz
    };
}

static const char *pid_text(pid_t pid, char text[PID_TEXT_BYTES])
{
    snprintf(text, PID_TEXT_BYTES, "%d", pid);
    return text;
}

/* Not /proc/PID's owner, which is root for a process that is not dumpable. */
static bool process_is_mine(pid_t pid)
{
    char text[1024];
    const char *line = machine_file_read(text, sizeof(text), "/proc/%d/status", pid)
                           ? strstr(text, "\nUid:")
                           : NULL;

    return line && strtoul(line + strlen("\nUid:"), NULL, 10) == getuid();
}

json_t *process_children_list(void)
{
    json_t *children = json_object();
    DIR *folder = opendir("/proc");
    char key[PID_TEXT_BYTES];
    long pid;

    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        if (!word_to_number(word_of(entry->d_name), INT_MAX, &pid) || pid == getpid() ||
            !process_is_mine((pid_t)pid))
            continue;
        struct thread_stat stat = thread_stat_read((pid_t)pid, (pid_t)pid);

        if (stat.state && stat.state != 'Z')
            json_array_append_new(json_array_at(children, pid_text(stat.parent, key)),
                                  json_integer(pid));
    }
    if (folder)
        closedir(folder);
    return children;
}

/* The variables by which launchers tell their workers apart, as the process began with them. */
static json_t *variables_read(pid_t pid)
{
    json_t *variables = json_object();
    char path[64], *entry = NULL;
    size_t bytes = 0;
    long number;

    snprintf(path, sizeof(path), "/proc/%d/environ", pid);
    FILE *file = fopen(path, "re");

    while (file && getdelim(&entry, &bytes, '\0', file) > 0) {
        char *value = entry, *name = strsep(&value, "=");

        if (value && (!strcmp(name, "RANK") || !strcmp(name, "LOCAL_RANK")) &&
            word_to_number(word_of(value), INT_MAX, &number))
            json_object_set_new(variables, name, json_integer(number));
        else if (!strcmp(name, "TORCHELASTIC_RUN_ID"))
            json_object_set_new(variables, name, json_true());
    }
    free(entry);
    if (file)
        fclose(file);
    return variables;
}

static void program_name_read(pid_t pid, char name[NAME_MAX + 1])
{
    char link[64], path[PATH_MAX];

    snprintf(link, sizeof(link), "/proc/%d/exe", pid);
    ssize_t length = readlink(link, path, sizeof(path) - 1);

    path[length > 0 ? length : 0] = '\0';
    if (length <= 0)
        machine_file_read(path, sizeof(path), "/proc/%d/comm", pid);
    path[strcspn(path, "\n")] = '\0';
    text_copy(name, NAME_MAX + 1, basename(path));
}

static bool is_shell(const char *name)
{
    static const char *const shells[] = { "sh",  "bash", "dash", "zsh",    "ksh",
                                          "csh", "tcsh", "time", "timeout" };

    for (size_t i = 0; i < sizeof(shells) / sizeof(shells[0]); i++)
        if (!strcmp(name, shells[i]))
            return true;
    return false;
}

/* Lists one process of the queue, and queues its children. */
static void process_visit(const json_t *children, const json_t *visit, json_t *queue,
                          json_t *processes)
{
    pid_t pid = (pid_t)json_number_at(visit, "pid");
    char key[PID_TEXT_BYTES], name[NAME_MAX + 1];
    json_t *own = json_object_get(children, pid_text(pid, key)), *child;
    json_t *variables = variables_read(pid), *inherited = json_object_get(visit, "variables");
    json_int_t parent = json_number_at(visit, "parent");
    struct thread_stat stat = thread_stat_read(pid, pid);
    size_t i;

    program_name_read(pid, name);
    inherited = inherited ? inherited : variables;
    if (!own || !is_shell(name) || stat.state == 'T') {
        json_t *process = json_pack(
            "{s:i, s:o, s:I, s:I, s:b}", "pid", pid, "name", stacks_string(name), "cpu",
            (json_int_t)stat.cpu_ms, "parent", parent, "launched",
            json_object_get(variables, "LOCAL_RANK") && !json_equal(variables, inherited));

        json_object_update(process, variables);
        parent = (json_int_t)json_array_size(processes);
        inherited = variables;
        json_array_append_new(processes, process);
    }
    json_array_foreach (own, i, child)
        json_array_append_new(queue, json_pack("{s:O, s:I, s:O}", "pid", child, "parent", parent,
                                               "variables", inherited));
    json_decref(variables);
}

json_t *process_tree_list(const json_t *children, pid_t task)
{
    json_t *processes = json_array(), *queue = json_array();

    if (process_is_mine(task))
        json_array_append_new(queue, json_pack("{s:i, s:i}", "pid", task, "parent", -1));
    for (size_t i = 0; i < json_array_size(queue) && i < MAX_TASK_PROCESSES; i++)
        process_visit(children, json_array_get(queue, i), queue, processes);
    json_decref(queue);
    return processes;
}
