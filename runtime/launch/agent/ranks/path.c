/* Probes the paths that are in doubt, judges this node's ports, and words what the user is told. */
#include "launch/agent/ranks/path.h"

#include <net/if.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#include "launch/agent/client.h"
#include "launch/agent/overlay/trial.h"
#include "util/bits.h"

enum {
    TICK_MS = 100,
    PROBE_INTERVAL_MS = 1000,
    CONNECT_MS = 500,
    /* An agent whose kernel has answered may be slow, which says nothing about the path. */
    HANDSHAKE_MS = 3000,
    WITNESSES = 2,
    /* Other nodes are warned early, because a wrong warning only moves links for a moment. The
     * user is told of a port once its probes have had time to fail, and of a path once it is clear
     * that neither port is to blame. */
    PORT_DOWN_MS = 400,
    PORT_TOLD_MS = 1500,
    PATH_TOLD_MS = 4000,
    /* A path that passes its probe and fails again rests twice as long each time. */
    MAX_REST_DOUBLINGS = 4,
    FORGET_MS = 60000,
};

struct path {
    struct paths *paths;
    LIST_ENTRY(path) others, siblings; /* the latter lead to the same node */
    int node, rail, failures;
    struct dial *dial;
    bool probing, wanted, moved, told;
    int64_t probed_ms, due_ms;
    int64_t unexplained_ms; /* since when it has been down, and neither of its ports */
};

static int64_t now(const struct paths *paths)
{
    return paths->step->loop->clock();
}

uint64_t paths_to(const struct paths *paths, int node)
{
    const struct rails *rails = &paths->step->plan.ip;

    return rails->present[paths->step->node] & rails->present[node];
}

static uint64_t ports_down_between(const struct paths *paths, int node)
{
    return ports_down(paths->ports, paths->step->node, RAILS_IP) |
           ports_down(paths->ports, node, RAILS_IP);
}

uint64_t paths_up(const struct paths *paths, int node)
{
    return paths_to(paths, node) & ~ports_down_between(paths, node) &
           ~(paths->by_node ? paths->by_node[node].down : 0);
}

int path_choose(const struct paths *paths, int node, int own_rail, uint64_t near, uint64_t untried,
                unsigned spread)
{
    const struct rails *rails = &paths->step->plan.ip;
    const uint64_t preferences[] = { paths_up(paths, node), bit(own_rail), near,
                                     rails->allowed[paths->step->node] & rails->allowed[node],
                                     ~(rails->silent[paths->step->node] | rails->silent[node]) };

    for (size_t i = 0; i < sizeof(preferences) / sizeof(preferences[0]); i++)
        if (untried & preferences[i])
            untried &= preferences[i];
    return bits_nth(untried, (int)(spread % bits_count(untried)));
}

bool node_is_gone(const struct paths *paths, int node)
{
    const struct tree *tree = paths->ports->tree;

    return tree_node_has_finished(tree, node) ||
           event_store_find(&tree->events,
                            &(struct event){ EVENT_NODE_LOST, .node_lost.node = node });
}

static bool path_is_down(const struct path *path)
{
    return bits_have(path->paths->by_node[path->node].down, path->rail);
}

static const char *port_name(const struct step *step, int node, int rail)
{
    return nodeinfo_string(step_nodeinfo(step, node), rail_port(&step->plan.ip, node, rail)->name);
}

/* False if no rank is there to print it. */
static bool user_tell(const struct paths *paths, const struct error *line)
{
    for (int i = 0; i < paths->tasks->rank_count; i++) {
        if (paths->tasks->ranks[i]->program) {
            client_warn(paths->tasks->ranks[i]->program, line->text);
            return true;
        }
    }
    return false;
}

static bool path_tell(const struct path *path, const char *state)
{
    const struct step *step = path->paths->step;
    struct error line;

    error_format(&line, "the path from port %s on %s to port %s on %s %s",
                 step_interface(step, path->rail), step->args.task.node,
                 port_name(step, path->node, path->rail), step_nodeinfo(step, path->node)->name,
                 state);
    return user_tell(path->paths, &line);
}

static void path_set(struct path *path, bool up)
{
    struct paths *paths = path->paths;

    if (path_is_down(path) != up)
        return;
    paths->by_node[path->node].down ^= bit(path->rail);
    log_write(&paths->step->log, LEVEL_INFO, "the path to %s over %s is %s",
              step_nodeinfo(paths->step, path->node)->name, step_interface(paths->step, path->rail),
              up ? "up" : "down");
    path->unexplained_ms = now(paths);
    if (up && path->told) {
        path_tell(path, "works again");
        path->told = paths->own[path->rail].path_told = false;
    }
    path->moved &= !up;
    timer_set(paths->changed, 0);
}

/* Finds the path, or begins to keep it. */
static struct path *path_get(struct paths *paths, int node, int rail)
{
    struct path *path;

    if (!paths->by_node)
        paths->by_node = allocate(paths->step->plan.node_map.node_count * sizeof(*paths->by_node));
    LIST_FOREACH (path, &paths->by_node[node].checked, siblings)
        if (path->rail == rail)
            return path;
    path = allocate(sizeof(*path));
    *path = (struct path){ paths, .node = node, .rail = rail, .probed_ms = now(paths) };
    LIST_INSERT_HEAD(&paths->checked, path, others);
    LIST_INSERT_HEAD(&paths->by_node[node].checked, path, siblings);
    timer_set(&paths->tick, 0);
    return path;
}

void path_check(struct paths *paths, int node, int rail)
{
    path_get(paths, node, rail)->wanted = true;
}

/* Has some other nodes of the rail probed. */
static void witnesses_check(struct paths *paths, int rail)
{
    const struct step *step = paths->step;
    int nodes = step->plan.node_map.node_count, count = 0;

    /* One more, because one may be the node whose port is at fault. */
    for (int i = 0; i < nodes && count <= WITNESSES; i++) {
        int node = (int)((step->node + paths->next_witness++) % nodes);

        if (node != step->node && bits_have(paths_to(paths, node), rail) &&
            !node_is_gone(paths, node)) {
            path_check(paths, node, rail);
            count++;
        }
    }
    paths->own[rail].witnesses = count;
    paths->own[rail].witnessed_ms = now(paths);
}

static void port_doubt(struct paths *paths, int rail)
{
    if (!paths->own[rail].doubted_ms) {
        paths->own[rail].doubted_ms = now(paths);
        witnesses_check(paths, rail);
    }
}

void path_fail(struct paths *paths, int node, int rail)
{
    struct path *path = path_get(paths, node, rail);

    if (path_is_down(path))
        return;
    port_count_failure(&paths->ports->use[RAILS_IP][rail], node);
    if (path->failures++ > 0)
        path->due_ms =
            now(paths) + (PROBE_INTERVAL_MS << MIN(path->failures - 2, MAX_REST_DOUBLINGS));
    path_set(path, false);
    port_doubt(paths, rail);
}

void path_bypass(struct paths *paths, int node, int rail)
{
    paths->own[rail].moved = true;
    if (bits_have(ports_down_between(paths, node), rail))
        return;
    struct path *path = path_get(paths, node, rail);

    if (!path->moved && !path_is_down(path)) {
        path->wanted = true;
        port_doubt(paths, rail);
    }
    path->moved = true;
}

static void port_clear(struct paths *paths, int rail)
{
    struct own_port *own = &paths->own[rail];
    struct error line;

    error_format(&line, "port %s on %s works again", step_interface(paths->step, rail),
                 paths->step->args.task.node);
    if (own->told)
        user_tell(paths, &line);
    own->doubted_ms = 0;
    own->told = own->moved = false;
    port_state_set(paths->ports, RAILS_IP, rail, true);
}

/* A port that is down explains the path's failure, and the port's own node keeps probing it. */
static bool path_is_explained(const struct path *path)
{
    return bits_have(ports_down_between(path->paths, path->node), path->rail);
}

static void path_tried(void *context, enum probe_result result)
{
    struct path *path = context;

    path->probing = false;
    if (result >= RESULT_FULL_PACKETS) {
        path_set(path, true);
        port_clear(path->paths, path->rail);
    } else if (!path_is_down(path) && !path_is_explained(path)) {
        path_set(path, false);
        port_doubt(path->paths, path->rail);
    }
}

static void path_dialled(void *context, int fd, int reply)
{
    struct path *path = context;

    if (fd >= 0)
        trial_start(path->paths->step, fd, path->node, path->rail, path_tried, path);
    else if (reply == -ETIMEDOUT || descriptors_ran_out(-reply))
        path->probing = false;
    else
        path_tried(path, RESULT_NONE);
}

static void path_advance(struct path *path, int64_t now_ms)
{
    struct paths *paths = path->paths;
    struct own_port *own = &paths->own[path->rail];

    if (path->dial && !dial_is_connected(path->dial) && now_ms - path->probed_ms >= CONNECT_MS) {
        dial_cancel(path->dial);
        path_tried(path, RESULT_NONE);
    }
    if (!path->probing && (path->wanted || (path_is_down(path) && !path_is_explained(path))) &&
        now_ms >= path->due_ms) {
        path->probing = true;
        path->wanted = false;
        path->probed_ms = now_ms;
        path->due_ms = now_ms + PROBE_INTERVAL_MS;
        dial_start(paths->ports->tree->handshake, &path->dial,
                   (struct hello){ PURPOSE_PROBE, path->rail, .to_node = path->node }, HANDSHAKE_MS,
                   path_dialled, path);
    }
    if (path_is_explained(path))
        path->unexplained_ms = now_ms;
    if (path_is_down(path) && path->moved && !own->path_told && paths->step->node < path->node &&
        now_ms - path->unexplained_ms >= PATH_TOLD_MS && path->probed_ms > path->unexplained_ms)
        path->told = own->path_told =
            path_tell(path, "is down; its traffic has moved to the other rails");
}

static bool port_has_carrier(const struct step *step, int rail)
{
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq request = { .ifr_flags = IFF_RUNNING };

    text_copy(request.ifr_name, sizeof(request.ifr_name), step_interface(step, rail));
    if (fd >= 0) {
        ioctl(fd, SIOCGIFFLAGS, &request);
        close(fd);
    }
    return request.ifr_flags & IFF_RUNNING;
}

/* When a switch fails, the lowest of its nodes speaks for all. */
static bool port_tell(const struct paths *paths, int rail)
{
    const struct step *step = paths->step;
    int others = -1;
    struct error line;

    for (int node = 0; node < step->plan.node_map.node_count; node++)
        others += bits_have(ports_down(paths->ports, node, RAILS_IP), rail);
    error_format(&line, "port %s on %s is down", step_interface(step, rail), step->args.task.node);
    if (others > 0)
        error_append(&line, ", as is this rail on %d other node%s", others, others > 1 ? "s" : "");
    error_append(&line, "; its traffic has moved to the other rails");
    return user_tell(paths, &line);
}

static void port_judge(struct paths *paths, int rail, int64_t now_ms)
{
    struct own_port *own = &paths->own[rail];

    if (!own->doubted_ms || now_ms - own->doubted_ms < PORT_DOWN_MS)
        return;
    if (now_ms - own->witnessed_ms >= PROBE_INTERVAL_MS)
        witnesses_check(paths, rail);
    /* With one other node only, either end may be at fault. */
    if (own->witnesses < 2 && port_has_carrier(paths->step, rail))
        return;
    port_state_set(paths->ports, RAILS_IP, rail, false);
    if (own->moved && !own->told && now_ms - own->doubted_ms >= PORT_TOLD_MS &&
        own->lower_down_ms < own->doubted_ms - PORT_TOLD_MS)
        own->told = port_tell(paths, rail);
}

static void paths_tick(struct timer *timer)
{
    struct paths *paths = container_of(timer, struct paths, tick);
    int64_t now_ms = now(paths);

    for (struct path *path = LIST_FIRST(&paths->checked), *next; path; path = next) {
        bool gone = node_is_gone(paths, path->node);

        next = LIST_NEXT(path, others);
        if (!gone)
            path_advance(path, now_ms);
        if (!path->probing &&
            (gone || (!path_is_down(path) && now_ms - path->probed_ms > FORGET_MS))) {
            LIST_REMOVE(path, others);
            LIST_REMOVE(path, siblings);
            free(path);
        }
    }
    for (int rail = 0; rail < paths->step->plan.ip.count; rail++)
        port_judge(paths, rail, now_ms);
    if (!LIST_EMPTY(&paths->checked) && !timer->at_ms)
        timer_set(timer, TICK_MS);
}

void paths_take_event(struct paths *paths, const struct event *event)
{
    int node = (int)event->ports.node;

    if (event->kind != EVENT_PORTS_CHANGED)
        return;
    uint64_t lost = event->ports.down[RAILS_IP] & ~ports_down(paths->ports, node, RAILS_IP);

    for (; lost && node < paths->step->node; lost &= lost - 1)
        paths->own[bits_first(lost)].lower_down_ms = now(paths);
    timer_set(paths->changed, 0);
}

void paths_init(struct paths *paths, struct port_states *ports, const struct tasks *tasks,
                struct timer *changed)
{
    const struct step *step = ports->tree->step;

    *paths =
        (struct paths){ step, ports, tasks, changed, .tick = { step->loop, .due = paths_tick } };
}
