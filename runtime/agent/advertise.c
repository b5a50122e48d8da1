#include "agent/advertise.h"

#include <stdio.h>

#include "step/bits.h"

/* The rails that every node uses, or failing that may use. Other libraries cannot choose by peer.
 */
static uint64_t common_rails(void)
{
    const struct rails *rails = &agent.survey.ip;
    uint64_t chosen = UINT64_MAX, allowed = UINT64_MAX, working = UINT64_MAX;

    for (int node = 0; node < rails->roster->node_count; node++) {
        chosen &= rails->chosen[node];
        allowed &= rails->allowed[node];
        working &= rails->present[node] & ~rails->silent[node];
    }
    return chosen ? chosen : allowed ? allowed : working & -working;
}

struct advertised advertised_for(const struct task *task)
{
    const struct rails *rails = &agent.survey.ip;
    struct advertised told = { .master = "127.0.0.1", .coordinator = "127.0.0.1" };
    char address[ADDRESS_TEXT_BYTES];

    (void)task;
    /* A step of one node may be part of a larger job that the program joins by itself. */
    if (agent.survey.roster.node_count == 1)
        return told;
    uint64_t common = common_rails();
    const struct card_port *port =
        rail_port(rails, 0, bits_first(common ? common : rails->allowed[0]));

    port_address_text(port, port->address, address);
    snprintf(told.master, sizeof(told.master), "%s", address);
    snprintf(told.coordinator, sizeof(told.coordinator), strchr(address, ':') ? "[%s]" : "%s",
             address);
    for (; common; common &= common - 1) {
        size_t used = strlen(told.gloo);

        port = rail_port(rails, agent.node, bits_first(common));
        snprintf(told.gloo + used, sizeof(told.gloo) - used, "%s%s", used ? "," : "",
                 card_string(agent_card(agent.node), port->name));
    }
    memcpy(told.nccl, told.gloo, sizeof(told.nccl));
    return told;
}
