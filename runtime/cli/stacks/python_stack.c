/* Asks a Python process for its stacks. runtime/python/startup/_gcoll_stacks.py is the other side,
 * and describes the exchange. A signal goes only to a process that shows that it expects one. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cli/stacks/stacks.h"
#include "util/clock.h"
#include "util/machine_file.h"
#include "util/text.h"

enum {
    HEADER_BYTES = 128,
    MAX_ANSWER_BYTES = 1 << 20,
    STATUS_BYTES = 8192,
    POLL_US = 10000,
    NEW_PROCESS_MS = 500,
    THREAD_PATIENCE_MS = 1500,
    MAIN_PATIENCE_MS = 200,
    TOTAL_PATIENCE_MS = 3000,
    IN_C_CPU_MS = 50 /* that a thread has computed without running Python's handler */
};

struct exchange {
    pid_t pid, thread; /* the latter answers */
    int fd, signal_number;
    unsigned long main_thread;
    long rank; /* PyTorch's, or -1 */
    int64_t deadline_ms;
};

/* Points after the field's name, or at an empty text. */
static const char *status_field(pid_t pid, pid_t thread, const char *name, char text[STATUS_BYTES])
{
    const char *at = machine_file_read(text, STATUS_BYTES, "/proc/%d/task/%d/status", pid, thread)
                         ? strstr(text, name)
                         : NULL;

    return at ? at + strlen(name) : "";
}

/* The ID that a thread knows itself by, which differs in a container. */
static unsigned long own_id(pid_t pid, pid_t thread)
{
    char text[STATUS_BYTES], *end;
    unsigned long id = thread;

    for (const char *at = status_field(pid, thread, "\nNSpid:", text); *at == '\t'; at = end)
        id = strtoul(at + 1, &end, 10);
    return id;
}

static pid_t thread_find(pid_t pid, unsigned long id)
{
    char path[64];
    pid_t found = pid;
    long thread;

    snprintf(path, sizeof(path), "/proc/%d/task", pid);
    DIR *threads = opendir(path);

    for (const struct dirent *entry; threads && (entry = readdir(threads));)
        if (word_to_number(word_of(entry->d_name), INT_MAX, &thread) &&
            own_id(pid, (pid_t)thread) == id)
            found = (pid_t)thread;
    if (threads)
        closedir(threads);
    return found;
}

/* False for a file that the process has only inherited, or has moved to another descriptor. */
static bool header_read(struct exchange *exchange, const char *descriptor)
{
    char header[HEADER_BYTES + 1] = "", *at = header;
    unsigned long fields[5];

    if (pread(exchange->fd, header, HEADER_BYTES, 0) != HEADER_BYTES)
        return false;
    for (int i = 0; i < 5; i++)
        fields[i] = strtoul(at, &at, 10);
    if (fields[0] != strtoul(descriptor, NULL, 10) ||
        fields[1] != own_id(exchange->pid, exchange->pid) || fields[3] < (unsigned long)SIGRTMIN ||
        fields[3] >= (unsigned long)SIGRTMAX)
        return false;
    exchange->thread = thread_find(exchange->pid, fields[2]);
    exchange->signal_number = (int)fields[3];
    exchange->main_thread = fields[4];
    exchange->rank = strtol(at, NULL, 10);
    return true;
}

/* The lock keeps two commands from taking each other's answers. */
static bool exchange_open(struct exchange *exchange)
{
    char path[64], target[PATH_MAX];

    snprintf(path, sizeof(path), "/proc/%d/fd", exchange->pid);
    DIR *fds = opendir(path);

    for (const struct dirent *entry; fds && exchange->fd < 0 && (entry = readdir(fds));) {
        ssize_t length = readlinkat(dirfd(fds), entry->d_name, target, sizeof(target) - 1);

        target[length > 0 ? length : 0] = '\0';
        if (!starts_with(basename(target), "gcoll-stacks-") || !strstr(target, " (deleted)") ||
            (exchange->fd = openat(dirfd(fds), entry->d_name, O_RDWR | O_CLOEXEC)) < 0)
            continue;
        if (flock(exchange->fd, LOCK_EX) < 0 || !header_read(exchange, entry->d_name) ||
            ftruncate(exchange->fd, HEADER_BYTES) < 0) {
            close(exchange->fd);
            exchange->fd = -1;
        }
    }
    if (fds)
        closedir(fds);
    return exchange->fd >= 0;
}

static bool mask_holds(pid_t pid, const char *mask, int signal_number)
{
    char text[STATUS_BYTES];

    return strtoull(status_field(pid, pid, mask, text), NULL, 16) >> (signal_number - 1) & 1;
}

/* Without a handler the signal would kill, and in pause() it would end the call. exec drops the
 * handler, and a process that is new or waits for a disk may be on its way through that. */
static bool main_thread_takes(pid_t pid, int signal_number)
{
    struct thread_stat stat = thread_stat_read(pid, pid);
    char function[128];

    machine_file_read(function, sizeof(function), "/proc/%d/wchan", pid);
    return !strstr(function, "pause") && stat.state != 'D' && stat.age_ms >= NEW_PROCESS_MS &&
           !mask_holds(pid, "\nSigBlk:", signal_number) &&
           mask_holds(pid, "\nSigCgt:", signal_number);
}

static off_t answer_bytes(const struct exchange *exchange)
{
    struct stat status;

    return fstat(exchange->fd, &status) == 0 ? status.st_size - HEADER_BYTES : 0;
}

static bool answer_ends_with(const struct exchange *exchange, const char *end)
{
    char last[2];
    off_t bytes = answer_bytes(exchange), length = (off_t)strlen(end);

    return bytes >= length &&
           pread(exchange->fd, last, length, HEADER_BYTES + bytes - length) == length &&
           !memcmp(last, end, length);
}

/* False once the time is up, or the process has ended or become another program. */
static bool waits_on(const struct exchange *exchange)
{
    usleep(POLL_US);
    return clock_ms() < exchange->deadline_ms &&
           thread_stat_read(exchange->pid, exchange->pid).state != 'Z' &&
           mask_holds(exchange->pid, "\nSigCgt:", exchange->signal_number);
}

/* An answer that has begun ends with its line of JSON. */
static bool whole_answer_await(const struct exchange *exchange, int patience_ms)
{
    int64_t begin_by_ms = clock_ms() + patience_ms;

    while (!answer_ends_with(exchange, "}\n") &&
           (answer_bytes(exchange) > 0 || clock_ms() < begin_by_ms) && waits_on(exchange))
        continue;
    return answer_bytes(exchange) > 0;
}

/* faulthandler marks no end. Its handler blocks the signal while it runs. */
static void main_stack_await(const struct exchange *exchange)
{
    while (!(answer_ends_with(exchange, "\n") &&
             main_thread_takes(exchange->pid, exchange->signal_number + 1)) &&
           waits_on(exchange))
        continue;
}

static void running_process_ask(const struct exchange *exchange)
{
    pid_t pid = exchange->pid;
    int number = exchange->signal_number;

    if (exchange->thread != pid && syscall(SYS_tgkill, pid, exchange->thread, number) == 0 &&
        whole_answer_await(exchange, THREAD_PATIENCE_MS))
        return;
    while (!main_thread_takes(pid, number))
        if (!waits_on(exchange))
            return;
    long cpu_ms = thread_stat_read(pid, pid).cpu_ms;

    syscall(SYS_tgkill, pid, pid, number);
    while (!whole_answer_await(exchange, MAIN_PATIENCE_MS) && waits_on(exchange)) {
        struct thread_stat now = thread_stat_read(pid, pid);

        /* faulthandler could crash on the frames of a thread that is running Python. */
        if ((now.state == 'S' || now.cpu_ms - cpu_ms >= IN_C_CPU_MS) &&
            main_thread_takes(pid, number + 1)) {
            syscall(SYS_tgkill, pid, pid, number + 1);
            main_stack_await(exchange);
            return;
        }
    }
}

void python_stack_add(pid_t pid, bool may_wake, json_t *process, struct error *error)
{
    struct exchange exchange = { .pid = pid, .fd = -1 };
    bool stopped = json_is_true(json_object_get(process, "stopped"));

    if (!exchange_open(&exchange)) {
        if (starts_with(json_text_at(process, "name"), "python"))
            error_format(error,
                         "no Python stack: it needs $GCOLL_LIBDIR/gcoll/python in PYTHONPATH");
        return;
    }
    if (exchange.rank >= 0)
        json_object_set_new(process, "rank", json_integer(exchange.rank));
    exchange.deadline_ms = clock_ms() + TOTAL_PATIENCE_MS;
    if (!stopped)
        running_process_ask(&exchange);
    else if (may_wake && main_thread_takes(pid, exchange.signal_number + 1))
        stopped_process_signal(pid, exchange.signal_number + 1);
    char *text = calloc(1, MAX_ANSWER_BYTES + 1);

    if (text && pread(exchange.fd, text, MAX_ANSWER_BYTES, HEADER_BYTES) > 0)
        python_answer_add(text, exchange.main_thread, process);
    if (!json_object_get(process, "python"))
        error_format(error, "no Python stack, because the interpreter cannot answer");
    free(text);
    close(exchange.fd);
}
