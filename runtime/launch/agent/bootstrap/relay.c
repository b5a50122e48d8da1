/* Broadcasts the node infos from parent to children in the direct exchange. */
#include "launch/agent/bootstrap/relay.h"

#include <stdlib.h>
#include <sys/socket.h>

#include "launch/agent/bootstrap/launch.h"
#include "launch/agent/overlay/connector.h"
#include "launch/agent/overlay/tree_shape.h"
#include "proto/meeting_record.h"

static const void *all_nodeinfos;
static size_t all_bytes;

void relay_take(const void *nodeinfos, size_t size)
{
    if (!all_nodeinfos)
        launch_take_nodeinfos(all_nodeinfos = memcpy(allocate(size), nodeinfos, size), size);
}

static void relay_record(struct wire *wire, uint32_t kind, void *data, size_t bytes)
{
    (void)kind;
    shutdown(wire->watch.fd, SHUT_RDWR);
    relay_take(data, bytes);
}

static void relay_ended(struct wire *wire, int cause)
{
    (void)cause;
    wire_close(wire);
    free(wire);
}

static struct wire *relay_open(int fd, size_t max_bytes)
{
    static const struct wire_handler handler = { relay_record, relay_ended };
    struct wire *wire = allocate(sizeof(*wire));

    wire_open(wire, fd, &handler, max_bytes);
    return wire;
}

static void child_dialled(void *context, int fd, int reply)
{
    (void)context;
    (void)reply;
    if (fd >= 0)
        wire_send(relay_open(fd, 0), MEETING_NODEINFOS, all_nodeinfos, all_bytes);
}

void relay_start(const void *nodeinfos, size_t size)
{
    int first = first_child_of(agent.node);

    all_nodeinfos = nodeinfos;
    all_bytes = size;
    for (int node = first; node < first + FAN_OUT && node < agent.step_plan.node_map.node_count;
         node++)
        connector_to_node(PURPOSE_NODEINFOS, node, (int)agent.agent_args.settings.timeout_ms,
                          child_dialled, NULL);
}

/* The parent may dial over several rails at once, and keeps whichever it likes. */
enum reply relay_check(const struct greeting *greeting)
{
    (void)greeting;
    return all_nodeinfos ? REPLY_DUPLICATE : REPLY_ACCEPTED;
}

void relay_adopt(const struct greeting *greeting, int fd)
{
    (void)greeting;
    relay_open(fd, MAX_NODEINFOS_BYTES);
}
