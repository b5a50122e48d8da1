/* Reads the native stack of a process's main thread, with ptrace and libdw.
 *
 * libdw would attach by a SIGSTOP, which stays if this command is killed. PTRACE_SEIZE leaves
 * nothing behind, and keeps a stopped process stopped. */
#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/stacks/stacks.h"
#include "util/machine_file.h"
#include "util/text.h"

enum {
    MAX_FRAMES = 128,
    MAX_HANDLER_STOPS = 100000,
    SYSCALL_STOP = SIGTRAP | 0x80
};

struct native_stack {
    Dwfl *dwfl;
    int count;
    Dwarf_Addr addresses[MAX_FRAMES];
};

/* A process in a container has files of its own under the paths that it maps. */
static int elf_find(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
                    char **file, Elf **elf)
{
    char path[PATH_MAX + 32];

    if (name[0] != '/' || strstr(name, " (deleted)"))
        return dwfl_linux_proc_find_elf(module, data, name, base, file, elf);
    snprintf(path, sizeof(path), "/proc/%d/root%s", *(const pid_t *)*data, name);
    return dwfl_linux_proc_find_elf(module, data, path, base, file, elf);
}

/* Separate debug files are slow to read, and libdw would also ask servers for them. */
static int debuginfo_find(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
                          const char *file, const char *link, GElf_Word checksum, char **found)
{
    (void)module, (void)data, (void)name, (void)base;
    (void)file, (void)link, (void)checksum, (void)found;
    return -1;
}

static int module_note_pid(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
                           void *pid)
{
    (void)module, (void)name, (void)base;
    *data = pid;
    return DWARF_CB_OK;
}

static int frame_note(Dwfl_Frame *frame, void *context)
{
    struct native_stack *stack = context;
    Dwarf_Addr address;
    bool is_innermost;

    if (!dwfl_frame_pc(frame, &address, &is_innermost))
        return DWARF_CB_ABORT;
    /* A return address belongs to the line after the call. */
    stack->addresses[stack->count++] = address - !is_innermost;
    return stack->count < MAX_FRAMES ? DWARF_CB_OK : DWARF_CB_ABORT;
}

static long trace(int request, pid_t pid, long data)
{
    return syscall(SYS_ptrace, (long)request, (long)pid, 0L, data);
}

/* Gives the signal that the thread was about to take, which it must still get: 0 for none, and -1
 * if the thread has ended. */
static int stop_await(pid_t pid)
{
    int status;

    if (waitpid(pid, &status, __WALL) != pid || !WIFSTOPPED(status))
        return -1;
    return status >> 16 ? 0 : WSTOPSIG(status);
}

static int thread_stop(pid_t pid)
{
    if (trace(PTRACE_SEIZE, pid, PTRACE_O_TRACESYSGOOD) < 0)
        return -1;
    trace(PTRACE_INTERRUPT, pid, 0);
    return stop_await(pid);
}

static void refusal_describe(int cause, struct error *error)
{
    int scope = (int)attribute_number("/proc/sys/kernel/yama", "ptrace_scope", 0);

    if (cause == EPERM && scope > 0)
        error_format(error, "no native stack, because kernel.yama.ptrace_scope is %d", scope);
    else if (cause == EPERM || cause == EACCES)
        error_format(error, "no native stack: the kernel forbids tracing it, or a debugger has it");
    else
        error_format(error, "no native stack: %s", strerror(cause));
}

struct native_stack *native_stack_take(pid_t pid, struct error *error)
{
    static const Dwfl_Callbacks callbacks = { .find_elf = elf_find,
                                              .find_debuginfo = debuginfo_find };
    static pid_t traced;
    struct native_stack *stack = calloc(1, sizeof(*stack));
    int held = -1;

    if (!stack)
        return NULL;
    traced = pid;
    errno = ESRCH;
    stack->dwfl = dwfl_begin(&callbacks);
    if (stack->dwfl && dwfl_linux_proc_report(stack->dwfl, pid) == 0 &&
        dwfl_report_end(stack->dwfl, NULL, NULL) == 0 &&
        dwfl_getmodules(stack->dwfl, module_note_pid, &traced, 0) == 0 &&
        dwfl_linux_proc_attach(stack->dwfl, pid, true) == 0)
        held = thread_stop(pid);
    if (held >= 0) {
        /* It also fails at the end of many a whole stack. */
        dwfl_getthread_frames(stack->dwfl, pid, frame_note, stack);
        trace(PTRACE_DETACH, pid, held);
        return stack;
    }
    refusal_describe(errno, error);
    dwfl_end(stack->dwfl);
    free(stack);
    return NULL;
}

static const char *module_name(Dwfl_Module *module)
{
    const char *name = dwfl_module_info(module, NULL, NULL, NULL, NULL, NULL, NULL, NULL);

    /* libdw adds the process's ID to this one. */
    return !name ? "" : starts_with(name, "[vdso") ? "[vdso]" : basename(name);
}

bool native_stack_is_in_python(const struct native_stack *stack)
{
    const char *name = module_name(dwfl_addrmodule(stack->dwfl, stack->addresses[0]));

    return starts_with(name, "python") || starts_with(name, "libpython");
}

/* Without a symbol's version. The C++ library is loaded only for a program that has its names. */
static json_t *function_name(const char *symbol)
{
    static char *(*demangle)(const char *, char *, size_t *, int *);
    char name[1024], *readable = NULL;
    void *library;

    snprintf(name, sizeof(name), "%.*s", (int)strcspn(symbol, "@"), symbol);
    if (starts_with(name, "_Z")) {
        if (!demangle && (library = dlopen("libstdc++.so.6", RTLD_LAZY)))
            *(void **)&demangle = dlsym(library, "__cxa_demangle");
        readable = demangle ? demangle(name, NULL, NULL, NULL) : NULL;
    }
    json_t *string = stacks_string(readable ? readable : name);

    free(readable);
    return string;
}

struct source {
    const char *file;
    int line;
};

static void frame_add(json_t *frames, const char *function, Dwfl_Module *module,
                      struct source source)
{
    json_array_append_new(frames, json_pack("{s:o?, s:o?, s:o?, s:o}", "function",
                                            function ? function_name(function) : NULL, "file",
                                            source.file ? stacks_string(source.file) : NULL, "line",
                                            source.file ? json_integer(source.line) : NULL,
                                            "library", stacks_string(module_name(module))));
}

static struct source call_site(Dwarf_Die *unit, Dwarf_Die *inlined)
{
    Dwarf_Attribute attribute;
    Dwarf_Word file, line;
    Dwarf_Files *files;

    if (dwarf_getsrcfiles(unit, &files, NULL) != 0 ||
        dwarf_formudata(dwarf_attr(inlined, DW_AT_call_file, &attribute), &file) != 0 ||
        dwarf_formudata(dwarf_attr(inlined, DW_AT_call_line, &attribute), &line) != 0)
        return (struct source){ 0 };
    return (struct source){ dwarf_filesrc(files, file, NULL, NULL), (int)line };
}

/* Adds the functions that were inlined at the address. Gives the line of the one that holds them.
 */
static struct source inlined_frames_add(json_t *frames, Dwfl_Module *module, Dwarf_Addr address)
{
    struct source source = { 0 };
    Dwarf_Addr bias;
    Dwarf_Die *unit = dwfl_module_addrdie(module, address, &bias), *inner = NULL, *scopes = NULL;
    int count = 0;

    /* libdw offers the nearest unit for code that has none. */
    if (!unit || dwarf_haspc(unit, address - bias) != 1)
        return source;
    source.file =
        dwfl_lineinfo(dwfl_module_getsrc(module, address), NULL, &source.line, NULL, NULL, NULL);
    if (dwarf_getscopes(unit, address - bias, &inner) > 0)
        count = dwarf_getscopes_die(inner, &scopes);
    for (int i = 0; i < count; i++) {
        if (dwarf_tag(&scopes[i]) != DW_TAG_inlined_subroutine)
            continue;
        frame_add(frames, dwarf_diename(&scopes[i]), module, source);
        source = call_site(unit, &scopes[i]);
    }
    free(inner);
    free(scopes);
    return source;
}

/* In a stripped file, libdw offers the nearest symbol without a size, however far that is. */
static const char *symbol_at(Dwfl_Module *module, Dwarf_Addr address)
{
    GElf_Off offset;
    GElf_Sym symbol;
    const char *name = dwfl_module_addrinfo(module, address, &offset, &symbol, NULL, NULL, NULL);

    return name && symbol.st_size > 0 ? name : NULL;
}

json_t *native_stack_name(struct native_stack *stack, bool above_python)
{
    json_t *frames = json_array();

    for (int i = 0; i < stack->count; i++) {
        Dwfl_Module *module = dwfl_addrmodule(stack->dwfl, stack->addresses[i]);
        const char *symbol = module ? symbol_at(module, stack->addresses[i]) : NULL;
        struct source source = { 0 };

        if (above_python && symbol && starts_with(symbol, "_PyEval_EvalFrame"))
            break;
        /* An interpreter's lines tell its users nothing, and take long to read. */
        if (module && !above_python)
            source = inlined_frames_add(frames, module, stack->addresses[i]);
        frame_add(frames, symbol, module, source);
    }
    dwfl_end(stack->dwfl);
    free(stack);
    return frames;
}

static bool handler_returns(pid_t pid)
{
    char text[32];

    return machine_file_read(text, sizeof(text), "/proc/%d/syscall", pid) &&
           strtol(text, NULL, 10) == SYS_rt_sigreturn;
}

/* The thread goes from one system call to the next, up to the one that ends the handler. When it is
 * released, the kernel stops it again before it has run any of the program. */
bool stopped_process_signal(pid_t pid, int signal_number)
{
    int held = thread_stop(pid);
    bool begun = false;

    if (held < 0)
        return false;
    syscall(SYS_tgkill, pid, pid, signal_number);
    for (int stops = 0; held >= 0 && stops < MAX_HANDLER_STOPS; stops++) {
        trace(PTRACE_SYSCALL, pid, held);
        held = stop_await(pid);
        begun |= held == signal_number;
        if (held != SYSCALL_STOP)
            continue;
        held = 0;
        if (begun && handler_returns(pid))
            break;
    }
    return held >= 0 && trace(PTRACE_DETACH, pid, held) == 0;
}
