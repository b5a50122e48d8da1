/* `gcoll status --stacks` shows where each rank is, whether or not it calls gcoll.
 *
 * On each node, the command lists the processes of every task and reads their stacks: the native
 * one by ptrace and libdw, and Python's by asking the interpreter. It decides which process is
 * which rank, and folds equal stacks into rows. The asking process folds the nodes' rows likewise.
 *
 * A *process* is a JSON object. process.c gives it "pid", "name", "cpu", "parent" (an index into
 * its task's list, or -1), "launched" (a launcher has given it variables of its own), and perhaps
 * "RANK" and "LOCAL_RANK". Reading it adds "stopped", "note", "native", "python" and "threads",
 * and PyTorch's "rank" and "collectives". A stack is an array of frames, the innermost first. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

#include "plan/json_at.h"
#include "util/error.h"

/* process.c */

struct thread_stat {
    char state; /* the kernel's letter; 0 if the thread is gone */
    pid_t parent;
    long cpu_ms, age_ms;
};

struct thread_stat thread_stat_read(pid_t pid, pid_t thread);

/* Every process of the user: an array of children's IDs under each parent's, as text. */
json_t *process_children_list(void);

/* A task's processes, parents first. Shells that only wait for others are left out. */
json_t *process_tree_list(const json_t *children, pid_t task);

/* native_stack.c */

struct native_stack;

/* Stops the main thread for as long as it takes to unwind it. NULL if that fails. */
struct native_stack *native_stack_take(pid_t pid, struct error *error);

/* Whether the thread was in the code of a Python interpreter itself. */
bool native_stack_is_in_python(const struct native_stack *stack);

/* Names the frames, and frees the stack. With `above_python`, ends at the interpreter's loop. */
json_t *native_stack_name(struct native_stack *stack, bool above_python);

/* Lets a stopped process run a signal's handler and nothing else. */
bool stopped_process_signal(pid_t pid, int signal_number);

/* python_stack.c: adds what a Python process answers. For one that gives no stack, says why in
 * `error`. `may_wake` allows stopped_process_signal(). */
void python_stack_add(pid_t pid, bool may_wake, json_t *process, struct error *error);

/* python_answer.c */

/* Parses the text that follows the header. `main_thread` is Python's ID for that thread. */
void python_answer_add(char *text, unsigned long main_thread, json_t *process);

/* A copy of untrusted text, in printable ASCII and of bounded length. */
json_t *stacks_string(const char *text);

/* stacks_node.c: adds "stacks" and "collectives" to each of this machine's snapshots. */
void stacks_gather(json_t *snapshots, int timeout_seconds);

/* stacks_task.c: the same for one task, from its processes and the snapshot's entries of its
 * ranks. */
void stacks_add_task(json_t *snapshot, const json_t *ranks, json_t *processes);

/* stacks_fold.c. *Rows* are an object that holds each row under a key. */

/* Adds a row of a stack, or folds it into its equal. Takes the reference. */
void stack_rows_add(json_t *rows, json_t *row);

void collective_rows_add(json_t *rows, json_t *row);

/* Adds "stacks" and "collectives" to a step of the report, if its nodes' snapshots have them. */
void stacks_report(const json_t *snapshots, json_t *step);

/* stacks_print.c */
void stacks_print(const json_t *step, FILE *stream);
