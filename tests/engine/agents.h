/* A step's agents in this process. Each runs the product's tree, notices and agreement, on the
 * virtual clock. Only their TCP connections and their sockets to ranks are stand-ins: records
 * arrive late, and a connection that fails loses those that are under way. */
#pragma once

#include "proto/message.h"
#include "proto/table.h"
#include "tests/engine/virtual_clock.h"

enum {
    PEER_TIMEOUT_MS = 5000,
    ALL_NODES = -1
};

struct agent_figures {
    long dials, records;
    int most_edges; /* that one agent has had at a time */
};

/* Launches the agents, each with a program on every rank. `tell` is given what they send to those,
 * and returns false if the rank's socket is now full. One set can exist at a time. */
void agents_create(struct step_table *table, uint64_t seed,
                   bool (*tell)(int rank, struct message *message));
void agents_destroy(void);

/* When an agent next has something to do, or NEVER. */
int64_t agents_due_ns(void);
/* Does all that is due by then, and moves the clock along. */
void agents_run_until(int64_t ns);

void agents_take_message(int rank, const struct message *message, int fd);
/* The rank has read all that was in its socket. */
void agents_drain(int rank);

/* The program ends, and unless its wrapper lives on, the task does with `status`, as from wait().
 * An agent ends with its last task. */
void agents_end_program(int rank, bool wrapper_lives, int status);

/* The node loses its power; or only its agent is killed, and its kernel closes the connections. */
void agents_kill(int node, bool kernel_lives);

/* No path between the node and `other` works for so long, which may be NEVER. If `refuses`, a
 * firewall answers with resets. */
void agents_cut(int node, int other, int64_t ms, bool refuses);

/* The node's present connections fail, as on a rail that dies, but new ones work. */
void agents_break_edges(int node, bool resets);

/* Whether the agent of `node` holds `other` to be lost. */
bool agents_has_lost(int node, int other);
bool agents_knows_finished(int node, int other);

struct agent_figures *agents_figures(void);
