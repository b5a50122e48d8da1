/* Words what `gcoll check` has found. Each problem names as little as the evidence allows: a port,
 * a node if all its ports fail alike, or neither if the fault lies between nodes. */
#include "cli/check/result.h"

#include <string.h>
#include <sys/param.h>

#include "plan/json_at.h"
#include "util/bits.h"

enum {
    NO_NODE = -1,
    MAX_NAMED = 4 /* nodes or pairs in one sentence */
};

static const struct {
    const char *word;       /* in the table */
    const char *of_several; /* ports, or paths */
    const char *fix;
} symptoms[SYMPTOMS] = {
    [SYMPTOM_NONE] = { "ok", NULL, NULL },
    [SYMPTOM_DEAD] = { "dead", "carry nothing",
                       "check its cable, its switch port and the node's firewall" },
    [SYMPTOM_LARGE] = { "mtu", "lose all packets of full size",
                        "give its switch port the MTU of the NICs" },
    [SYMPTOM_LOSS] = { "loss", "lose packets",
                       "check its cable, and the error counters at both ends" },
    [SYMPTOM_SLOW] = { "slow", "are slow",
                       "check its cable, its switch port and the width of its PCIe link" },
    [SYMPTOM_LATE] = { "latency", "answer late",
                       "check its route, and what else is sent through it" },
};

struct wording {
    const struct check *check;
    json_t *problems, *notes, *ports, *rails;
    struct error text;
};

static const char *node_name(const struct wording *wording, int node)
{
    return node == NO_NODE ? NULL : wording->check->plan->node_map.nodeinfos[node]->name;
}

static const char *interface_name(const struct rails *rails, int node, int rail)
{
    return nodeinfo_string(rails->node_map->nodeinfos[node], rail_port(rails, node, rail)->name);
}

static void problem_add(struct wording *wording, int node, const char *interface)
{
    json_array_append_new(wording->problems,
                          json_pack("{s:o, s:o, s:o}", "node", json_plain(node_name(wording, node)),
                                    "interface", json_plain(interface), "text",
                                    json_plain(wording->text.text)));
}

static void note_add(struct wording *wording)
{
    json_array_append_new(wording->notes, json_plain(wording->text.text));
}

static json_t *figure_json(bool known, double value)
{
    return known ? json_real(value) : json_null();
}

/* `best` is NULL if the port was not measured. */
static void row_add(struct wording *wording, int node, const char *interface,
                    const struct figures *best, const char *state)
{
    const struct figures figures = best ? *best : (struct figures){ 0 };
    bool timed = figures.reached && figures.send_mbps != UNMEASURED;

    json_array_append_new(
        wording->ports,
        json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:s}", "node",
                  json_plain(node_name(wording, node)), "interface", json_plain(interface),
                  "send_mbps", figure_json(timed, figures.send_mbps), "receive_mbps",
                  figure_json(timed, figures.receive_mbps), "round_trip_us",
                  figure_json(figures.reached, figures.round_trip_us), "loss_percent",
                  figure_json(figures.reached, 100.0 * figures.lost / MAX(figures.packets, 1)),
                  "state", state));
}

static void absence_add(void *context, int node, const char *interface, const char *text)
{
    struct wording *wording = context;

    error_format(&wording->text, "%s on %s %s", interface, node_name(wording, node), text);
    problem_add(wording, node, interface);
    row_add(wording, node, interface, NULL, "absent");
}

static uint32_t stated_mbps(const struct check *check, const struct rails *rails, int rail)
{
    int count = 0;

    for (int node = 0; node < rails->node_map->node_count; node++)
        if (bits_have(rails->present[node], rail))
            check->scratch[count++] = rail_port(rails, node, rail)->mbps;
    return (uint32_t)median_of(check->scratch, count);
}

/* Adds the problem of a port that says itself that it is slower than most. */
static bool link_is_slow(struct wording *wording, const struct rails *rails, int node, int rail,
                         uint32_t usual_mbps)
{
    uint32_t mbps = rail_port(rails, node, rail)->mbps;

    if (mbps == 0 || mbps >= usual_mbps)
        return false;
    error_format(&wording->text,
                 "%s on %s has a link of %u Mbit/s, and the rail's other ports of %u; check its "
                 "cable, and the speed that its switch port offers",
                 interface_name(rails, node, rail), node_name(wording, node), mbps, usual_mbps);
    problem_add(wording, node, interface_name(rails, node, rail));
    return true;
}

static void symptom_describe(struct error *text, const struct evidence *evidence,
                             const struct port_evidence *port)
{
    const struct figures *best = &port->best;

    if (port->symptom == SYMPTOM_DEAD)
        error_append(text, "is dead: it has a link, but reaches no other node");
    else if (port->symptom == SYMPTOM_LARGE)
        error_append(text, "has a wrong MTU on its way: it loses all packets of full size");
    else if (port->symptom == SYMPTOM_LOSS)
        error_append(text, "loses %.1f%% of its packets or more",
                     100.0 * best->lost / MAX(best->packets, 1));
    else if (port->symptom == SYMPTOM_SLOW)
        error_append(text, "is slow: it sends %.0f and receives %.0f Mbit/s, where %.0f is usual",
                     best->send_mbps, best->receive_mbps, evidence->usual_mbps);
    else
        error_append(text, "answers late: a round trip takes %u us, where %.0f is usual",
                     best->round_trip_us, evidence->usual_round_trip_us);
}

/* The symptom for which all of a node's ports are blamed, if it has several. */
static enum symptom node_symptom(const struct check *check, int node)
{
    enum symptom common = SYMPTOM_NONE;
    int count = 0;

    for (const struct checked_rail *rail = check->rails; rail < check->rails + check->rail_count;
         rail++) {
        for (int i = 0; i < rail->evidence.port_count; i++) {
            const struct port_evidence *port = &rail->evidence.ports[i];

            if (rail->nodes[i] != node)
                continue;
            if (!port->blamed || (count++ > 0 && port->symptom != common))
                return SYMPTOM_NONE;
            common = port->symptom;
        }
    }
    return count > 1 ? common : SYMPTOM_NONE;
}

static void nodes_word(struct wording *wording)
{
    for (int node = 0; node < wording->check->plan->node_map.node_count; node++) {
        enum symptom symptom = node_symptom(wording->check, node);

        if (!symptom)
            continue;
        error_format(&wording->text,
                     "all ports of %s %s, so the node is at fault; check its load, its CPUs' "
                     "clocks, its firewall and its kernel's log",
                     node_name(wording, node), symptoms[symptom].of_several);
        problem_add(wording, node, NULL);
    }
}

/* A larger MTU is as likely to be the wrong one as a smaller, so only a majority can tell. */
static bool most_have_usual_mtu(const struct checked_rail *rail)
{
    int count = 0;

    for (int i = 0; i < rail->evidence.port_count; i++)
        count += rail->mtus[i] == rail->usual_mtu;
    return 2 * count > rail->evidence.port_count;
}

static void port_word(struct wording *wording, const struct checked_rail *rail, int index,
                      uint32_t usual_mbps, bool mtu_is_settled)
{
    const struct rails *rails = &wording->check->plan->ip;
    const struct port_evidence *port = &rail->evidence.ports[index];
    int node = rail->nodes[index];
    const char *interface = interface_name(rails, node, rail->rail);
    const char *state = rail->evidence.rounds == 0       ? "unmeasured"
                        : port->symptom && !port->blamed ? "unclear"
                                                         : symptoms[port->symptom].word;
    bool slow_link = link_is_slow(wording, rails, node, rail->rail, usual_mbps);

    if (slow_link && !port->blamed)
        state = symptoms[SYMPTOM_SLOW].word;
    if (mtu_is_settled && rail->mtus[index] != rail->usual_mtu) {
        error_format(&wording->text,
                     "%s on %s has MTU %u, and the rail's other ports %u; give them all the same",
                     interface, node_name(wording, node), rail->mtus[index], rail->usual_mtu);
        problem_add(wording, node, interface);
        state = port->blamed ? state : symptoms[SYMPTOM_LARGE].word;
    }
    if (port->blamed && !(slow_link && port->symptom == SYMPTOM_SLOW) &&
        !node_symptom(wording->check, node)) {
        error_format(&wording->text, "%s on %s ", interface, node_name(wording, node));
        symptom_describe(&wording->text, &rail->evidence, port);
        error_append(&wording->text, "; %s", symptoms[port->symptom].fix);
        problem_add(wording, node, interface);
    }
    row_add(wording, node, interface, rail->evidence.rounds ? &port->best : NULL, state);
}

/* Counts one more item of a list. False once the list is too long to name it. */
static bool item_begin(struct error *text, int *count)
{
    error_append(text, "%s",
                 *count == 0 || *count > MAX_NAMED ? ""
                 : *count < MAX_NAMED              ? ", "
                                                   : ", ...");
    return (*count)++ < MAX_NAMED;
}

static void unclear_word(struct wording *wording, const struct checked_rail *rail,
                         enum symptom symptom)
{
    const char *name = rail_name(&wording->check->plan->ip, rail->rail);
    struct error names = { "" };
    int count = 0;

    for (int i = 0; i < rail->evidence.port_count; i++)
        if (rail->evidence.ports[i].symptom == symptom && !rail->evidence.ports[i].blamed &&
            item_begin(&names, &count))
            error_append(&names, "%s", node_name(wording, rail->nodes[i]));
    if (count == 0)
        return;
    error_format(&wording->text,
                 "the paths to %s on %d of its %d nodes (%s) %s, and no sound port was there to "
                 "show which end is at fault; check the switch, or include more nodes",
                 name, count, rail->evidence.port_count, names.text, symptoms[symptom].of_several);
    problem_add(wording, NO_NODE, name);
}

static void paths_word(struct wording *wording, const struct checked_rail *rail,
                       enum symptom symptom)
{
    const char *name = rail_name(&wording->check->plan->ip, rail->rail);
    const struct evidence *evidence = &rail->evidence;
    struct error pairs = { "" };
    int count = 0, times;

    /* A pair that failed was repeated after the survey. */
    for (int i = 0; i < evidence->port_count; i++) {
        for (int round = SURVEY_ROUNDS; round < evidence->rounds; round++) {
            int partner = evidence->ports[i].trials[round].partner;

            if (partner > i && path_symptom(evidence, i, partner, &times) == symptom && times > 1 &&
                item_begin(&pairs, &count))
                error_append(&pairs, "%s and %s", node_name(wording, rail->nodes[i]),
                             node_name(wording, rail->nodes[partner]));
        }
    }
    if (count == 0)
        return;
    error_format(&wording->text,
                 "on %s, the paths between some sound ports (%s) %s; check the links between the "
                 "switches",
                 name, pairs.text, symptoms[symptom].of_several);
    problem_add(wording, NO_NODE, name);
}

static void rail_word(struct wording *wording, const struct checked_rail *rail)
{
    const struct evidence *evidence = &rail->evidence;
    const char *name = rail_name(&wording->check->plan->ip, rail->rail);
    uint32_t stated = stated_mbps(wording->check, &wording->check->plan->ip, rail->rail);
    bool mtu_is_settled = most_have_usual_mtu(rail);

    for (int i = 0; i < evidence->port_count; i++)
        port_word(wording, rail, i, stated, mtu_is_settled);
    if (!mtu_is_settled) {
        error_format(
            &wording->text,
            "the ports of %s differ in their MTU, and none is that of most; give them all the same",
            name);
        problem_add(wording, NO_NODE, name);
    }
    for (enum symptom symptom = SYMPTOM_DEAD; symptom < SYMPTOMS; symptom++) {
        unclear_word(wording, rail, symptom);
        paths_word(wording, rail, symptom);
    }
    json_array_append_new(wording->rails,
                          json_pack("{s:o, s:i, s:i, s:i, s:o}", "interface", json_plain(name),
                                    "nodes", evidence->port_count, "rounds", evidence->rounds,
                                    "stated_mbps", (int)stated, "usual_mbps",
                                    figure_json(evidence->usual_mbps > 0, evidence->usual_mbps)));
    if (evidence->usual_mbps > 0 && evidence->usual_mbps < 0.5 * stated) {
        error_format(&wording->text,
                     "%s usually carried %.0f Mbit/s of the %u that its ports state, so a port was "
                     "found slow only if it is slower still; the limit is the network, or the CPUs "
                     "for %d connection%s, which --cpus-per-task=8 raises to 8",
                     name, evidence->usual_mbps, stated, wording->check->streams,
                     wording->check->streams == 1 ? "" : "s");
        note_add(wording);
    }
}

/* A fabric's own ports take no sockets, so only what they state is compared. */
static void fabric_word(struct wording *wording)
{
    const struct rails *rails = &wording->check->plan->fabric;
    uint64_t all = inventory_rails(rails, 0);

    for (uint64_t set = all; set; set &= set - 1) {
        int rail = bits_first(set);
        uint32_t stated = stated_mbps(wording->check, rails, rail);

        for (int node = 0; node < rails->node_map->node_count; node++)
            if (bits_have(rails->present[node], rail))
                row_add(wording, node, interface_name(rails, node, rail), NULL,
                        link_is_slow(wording, rails, node, rail, stated)
                            ? symptoms[SYMPTOM_SLOW].word
                            : "unmeasured");
    }
}

static void limits_word(struct wording *wording)
{
    const struct step_plan *plan = wording->check->plan;
    bool has_rdma = plan->fabric.count > 0;

    for (uint64_t set = wording->check->rail_set; set; set &= set - 1)
        has_rdma |= plan->ip.rails[bits_first(set)].kind != PORT_ETHERNET;
    if (plan->node_map.node_count == 1)
        error_format(&wording->text, "nothing was measured, because a port needs a partner on "
                                     "another node; check two nodes or more");
    else if (has_rdma)
        error_format(&wording->text,
                     "RDMA itself was not tried: ports that pass TCP were measured with that, "
                     "and of the others only the state and the rate were compared; to try it, run "
                     "`gcoll bench` with --gcoll-rails=PORT,INTERFACE");
    else
        return;
    note_add(wording);
}

json_t *result_build(const struct check *check)
{
    struct wording wording = {
        check, json_array(), json_array(), json_array(), json_array(), { "" }
    };

    for (int i = 0; i < check->rail_count; i++)
        rail_word(&wording, &check->rails[i]);
    fabric_word(&wording);
    inventory_absences(check->plan, check->rail_set, check->filter, absence_add, &wording);
    nodes_word(&wording);
    limits_word(&wording);
    return json_pack("{s:i, s:o, s:o, s:o, s:o}", "nodes", check->plan->node_map.node_count,
                     "problems", wording.problems, "notes", wording.notes, "rails", wording.rails,
                     "ports", wording.ports);
}

static int column_width(const json_t *rows, const char *key, int least)
{
    for (size_t i = 0; i < json_array_size(rows); i++)
        least = MAX(least, (int)strlen(json_text_at(json_array_get(rows, i), key)));
    return least;
}

static void figure_print(FILE *stream, const json_t *row, const char *key, int width, int decimals)
{
    const json_t *figure = json_object_get(row, key);

    if (json_is_real(figure))
        fprintf(stream, "  %*.*f", width, decimals, json_real_value(figure));
    else
        fprintf(stream, "  %*s", width, "-");
}

void result_print(const json_t *result, FILE *stream)
{
    const json_t *rows = json_object_get(result, "ports"),
                 *notes = json_object_get(result, "notes");
    const json_t *problems = json_object_get(result, "problems");
    int node_width = column_width(rows, "node", 4), port_width = column_width(rows, "interface", 4);

    fprintf(stream, "%-*s  %-*s  SEND Mbit/s  RECEIVE Mbit/s  ROUND TRIP us  LOSS %%  STATE\n",
            node_width, "NODE", port_width, "PORT");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);

        fprintf(stream, "%-*s  %-*s", node_width, json_text_at(row, "node"), port_width,
                json_text_at(row, "interface"));
        figure_print(stream, row, "send_mbps", 11, 0);
        figure_print(stream, row, "receive_mbps", 14, 0);
        figure_print(stream, row, "round_trip_us", 13, 0);
        figure_print(stream, row, "loss_percent", 6, 1);
        fprintf(stream, "  %s\n", json_text_at(row, "state"));
    }
    for (size_t i = 0; i < json_array_size(notes); i++)
        fprintf(stream, "note: %s\n", json_string_value(json_array_get(notes, i)));
    for (size_t i = 0; i < json_array_size(problems); i++)
        fprintf(stream, "problem: %s\n", json_text_at(json_array_get(problems, i), "text"));
    if (json_array_size(problems) == 0)
        fputs("no problem was found\n", stream);
}
