/* Which IP rails lead to which nodes while the step runs. A path is one rail between this node and
 * one other. It counts as up until a link stalls on it or a probe of it fails, and is then probed
 * every second until it works again.
 *
 * To find whose port is at fault, the agent also probes two other nodes on that rail. If none
 * answers, it publishes its own port as down (overlay/port_states.h), and has a rank print a line.
 */
#pragma once

#include "launch/agent/overlay/port_states.h"
#include "launch/agent/task.h"

struct paths {
    const struct step *step;
    struct port_states *ports;
    const struct tasks *tasks;
    struct timer *changed; /* made due whenever a path or a port goes up or down */
    struct timer tick;
    LIST_HEAD(, path) checked; /* all that have been in doubt lately */
    struct node_paths {
        uint64_t down;
        LIST_HEAD(, path) checked;
    } * by_node; /* NULL until the first is checked */
    uint32_t next_witness;
    struct own_port {
        int64_t doubted_ms;   /* since when no probe on its rail has succeeded; or 0 */
        int64_t witnessed_ms; /* when other nodes were last chosen to be probed */
        int witnesses;
        int64_t lower_down_ms; /* when a node with a lower number last lost its port on this rail */
        bool moved;            /* a link has had to leave its rail */
        bool told, path_told;
    } own[MAX_RAILS];
};

void paths_init(struct paths *paths, struct port_states *ports, const struct tasks *tasks,
                struct timer *changed);

/* All rails that may lead to the node, and those of them that are not known to be down. */
uint64_t paths_to(const struct paths *paths, int node);
uint64_t paths_up(const struct paths *paths, int node);

/* The rail that a link should try next, among the `untried`, which must not be empty: its own if
 * that is up, then one of `near`, then any other. `spread` varies the choice among equals. */
int path_choose(const struct paths *paths, int node, int own_rail, uint64_t near, uint64_t untried,
                unsigned spread);

/* Probes the path soon, unless that has just been done. */
void path_check(struct paths *paths, int node, int rail);

/* The path has failed a link of this node's. */
void path_fail(struct paths *paths, int node, int rail);

/* A link to the node has opened on another rail in place of this one. */
void path_bypass(struct paths *paths, int node, int rail);

/* Whether the node has finished or is lost, so that nothing should be dialled there. */
bool node_is_gone(const struct paths *paths, int node);

/* Takes any event, before the port states do. */
void paths_take_event(struct paths *paths, const struct event *event);
