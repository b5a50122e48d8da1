/* Merges ballots, leads agreements, and answers the ranks that have called gcoll_comm_shrink(). */
#include "launch/agent/ranks/agreement.h"

#include <search.h>
#include <stdlib.h>

#include "gcoll.h"
#include "util/bits.h"

enum {
    /* Changes are collected for a moment before they are sent, and longer for a large ballot. */
    PAUSE_MS = 1,
    MEMBERS_PER_MS = 8192,
    MEMBERS_PER_MESSAGE = 4000,
    MAX_NAMED = 8,
};

struct caller {
    struct rank *rank;
    uint32_t member;
    bool waits;
};

struct agreement {
    struct ballot ballot;
    LIST_ENTRY(agreement) others;
    bool changed; /* since it was last sent */
    bool stays;   /* all members are on this node */

    /* From the first call on this node until the decision. */
    struct bytes members;
    struct caller *callers; /* by local rank; `rank` is NULL for the others */
    uint32_t leader;        /* all before it have ended */
    uint32_t awaited;       /* all before it have ended, or are heard in this round */

    uint8_t *left_out, *heard;
};

static size_t set_bytes(const struct ballot *ballot)
{
    return ((size_t)ballot->size + 7) / 8;
}

static size_t record_bytes(const struct ballot *ballot)
{
    return sizeof(*ballot) +
           set_bytes(ballot) * ((ballot->round > 0) + (ballot->round != ROUND_DECIDED));
}

static bool set_has(const uint8_t *set, uint32_t member)
{
    return set[member / 8] >> member % 8 & 1;
}

static void set_add(uint8_t *set, uint32_t member)
{
    set[member / 8] |= 1 << member % 8;
}

static const struct step_table *table_of(const struct agreements *agreements)
{
    return agreements->tree->step->plan.table;
}

static uint32_t world_rank(const struct agreement *agreement, uint32_t member)
{
    return ((const uint32_t *)agreement->members.data)[member];
}

static bool member_has_ended(const struct agreements *agreements, const struct agreement *agreement,
                             uint32_t member)
{
    uint32_t rank = world_rank(agreement, member);

    return (agreements->ended && agreement->ballot.epoch < agreements->ended[rank]) ||
           repair_node_has_left(agreements->tree,
                                (int)table_ranks(table_of(agreements))[rank].node);
}

void agreements_look(struct agreements *agreements)
{
    const struct agreement *newest = LIST_FIRST(&agreements->open);

    if (newest && !agreements->timer.at_ms)
        timer_set(&agreements->timer, PAUSE_MS + newest->ballot.size / MEMBERS_PER_MS);
}

static int ballot_compare(const void *first, const void *second)
{
    return memcmp(first, second, offsetof(struct ballot, round));
}

static struct agreement *agreement_get(struct agreements *agreements, struct ballot key)
{
    struct agreement **found = tfind(&key, &agreements->by_id, ballot_compare);

    if (found)
        return *found;
    struct agreement *agreement = allocate(sizeof(*agreement));

    agreement->ballot = (struct ballot){ key.id, key.epoch, .size = key.size };
    agreement->left_out = allocate(set_bytes(&key));
    agreement->heard = allocate(set_bytes(&key));
    allocated(tsearch(agreement, &agreements->by_id, ballot_compare));
    LIST_INSERT_HEAD(&agreements->open, agreement, others);
    return agreement;
}

static void ballot_send(struct agreements *agreements, const struct agreement *agreement,
                        struct edge *edge)
{
    const struct ballot *ballot = &agreement->ballot;

    if (agreement->stays)
        return;
    char *record = allocate(record_bytes(ballot)), *at = mempcpy(record, ballot, sizeof(*ballot));

    if (ballot->round > 0)
        at = mempcpy(at, agreement->left_out, set_bytes(ballot));
    if (ballot->round != ROUND_DECIDED)
        memcpy(at, agreement->heard, set_bytes(ballot));
    tree_send_agreement(agreements->tree, edge, record, record_bytes(ballot));
    free(record);
}

void agreements_replay(struct agreements *agreements, struct edge *edge)
{
    const struct agreement *each;

    LIST_FOREACH (each, &agreements->open, others)
        ballot_send(agreements, each, edge);
    LIST_FOREACH (each, &agreements->decided, others)
        ballot_send(agreements, each, edge);
}

static void round_enter(struct agreement *agreement, uint32_t round)
{
    agreement->ballot.round = round;
    agreement->awaited = 0;
    agreement->changed = true;
    memset(agreement->heard, 0, set_bytes(&agreement->ballot));
}

void agreements_take_record(struct agreements *agreements, const void *data, size_t size)
{
    const struct ballot *ballot = data;
    const uint8_t *sets = (const uint8_t *)data + sizeof(*ballot);

    if (size < sizeof(*ballot) || ballot->size == 0 || size != record_bytes(ballot))
        return;
    struct agreement *agreement = agreement_get(agreements, *ballot);
    size_t bytes = set_bytes(ballot);

    if (ballot->round > agreement->ballot.round) {
        round_enter(agreement, ballot->round);
        memcpy(agreement->left_out, sets, bytes);
    }
    sets += ballot->round > 0 ? bytes : 0;
    if (ballot->round == agreement->ballot.round && ballot->round != ROUND_DECIDED) {
        for (size_t i = 0; i < bytes; i++) {
            agreement->changed |= (sets[i] & ~agreement->heard[i]) != 0;
            agreement->heard[i] |= sets[i];
        }
    }
    agreements_look(agreements);
}

static void answer_send(const struct rank *rank, uint64_t id, int code, const char *text)
{
    struct message answer = { .kind = MESSAGE_SHRUNK, .code = code, .comm = id };

    text_copy(answer.text, sizeof(answer.text), text);
    client_send(rank->program, &answer, -1);
}

static void decision_tell(const struct agreement *agreement, const struct rank *rank)
{
    const struct ballot *ballot = &agreement->ballot;

    for (uint32_t first = 0; first < ballot->size; first += MEMBERS_PER_MESSAGE) {
        struct message part = { .kind = MESSAGE_LEFT_OUT, .rank = first, .comm = ballot->id };
        int any = 0;

        for (uint32_t i = 0; i < MEMBERS_PER_MESSAGE && first + i < ballot->size; i += 4) {
            int four = agreement->left_out[(first + i) / 8] >> i % 8 & 15;

            part.text[i / 4] = (char)('a' + four);
            any |= four;
        }
        if (any)
            client_send(rank->program, &part, -1);
    }
    answer_send(rank, ballot->id, GCOLL_OK, "");
}

static bool caller_is_waiting(const struct agreement *agreement, const struct caller *caller)
{
    return caller->waits && !rank_has_ended(caller->rank, agreement->ballot.epoch);
}

static void agreement_forget_callers(struct agreement *agreement)
{
    sealed_unmap(&agreement->members);
    free(agreement->callers);
    free(agreement->heard);
    agreement->callers = NULL;
    agreement->heard = NULL;
}

static void agreement_conclude(struct agreements *agreements, struct agreement *agreement)
{
    for (int i = 0; agreement->callers && i < agreements->tasks->rank_count; i++)
        if (caller_is_waiting(agreement, &agreement->callers[i]))
            decision_tell(agreement, agreement->callers[i].rank);
    agreement_forget_callers(agreement);
    LIST_REMOVE(agreement, others);
    LIST_INSERT_HEAD(&agreements->decided, agreement, others);
}

/* The member that stays and is in the most pairs of such members that cannot reach each other, or
 * -1. `numbers` gives each world rank's member plus 1. */
static int member_most_unreachable(const struct agreements *agreements,
                                   const struct agreement *agreement, const uint32_t *numbers)
{
    uint32_t *pairs = allocate(agreement->ballot.size * sizeof(*pairs));
    const struct kept_event *kept;
    int worst = -1;

    STAILQ_FOREACH (kept, &agreements->tree->events.kept, next) {
        const struct unreachable *pair = &kept->event.unreachable;

        if (kept->event.kind != EVENT_UNREACHABLE || pair->epoch != agreement->ballot.epoch)
            continue;
        int ends[] = { (int)numbers[pair->rank] - 1, (int)numbers[pair->peer] - 1 };

        if (ends[0] < 0 || ends[1] < 0 || set_has(agreement->left_out, ends[0]) ||
            set_has(agreement->left_out, ends[1]))
            continue;
        for (int i = 0; i < 2; i++) {
            pairs[ends[i]]++;
            if (worst < 0 || pairs[ends[i]] + (ends[i] > worst) > pairs[worst])
                worst = ends[i];
        }
    }
    free(pairs);
    return worst;
}

/* Two members that have lost each other would fail every communicator that holds both. */
static void proposal_make(const struct agreements *agreements, struct agreement *agreement)
{
    uint32_t *numbers = allocate(table_of(agreements)->rank_count * sizeof(*numbers));

    for (uint32_t member = 0; member < agreement->ballot.size; member++) {
        numbers[world_rank(agreement, member)] = member + 1;
        if (member_has_ended(agreements, agreement, member))
            set_add(agreement->left_out, member);
    }
    for (int member; (member = member_most_unreachable(agreements, agreement, numbers)) >= 0;)
        set_add(agreement->left_out, member);
    free(numbers);
}

static void callers_hear(const struct agreements *agreements, struct agreement *agreement)
{
    for (int i = 0; i < agreements->tasks->rank_count; i++) {
        struct caller *caller = &agreement->callers[i];

        if (!caller->rank)
            continue;
        if (!member_has_ended(agreements, agreement, caller->member)) {
            agreement->changed |= !set_has(agreement->heard, caller->member);
            set_add(agreement->heard, caller->member);
        } else if (caller_is_waiting(agreement, caller)) {
            caller->waits = false;
            answer_send(caller->rank, agreement->ballot.id, GCOLL_ERR_PEER,
                        "the others have given this rank up, because its task has failed or its "
                        "node did not answer them; let the program end");
        }
    }
}

static bool member_is_awaited(const struct agreements *agreements,
                              const struct agreement *agreement, uint32_t member)
{
    return !set_has(agreement->heard, member) && !member_has_ended(agreements, agreement, member);
}

/* True if this agent leads, and has begun another round. */
static bool agreement_lead(const struct agreements *agreements, struct agreement *agreement)
{
    uint32_t size = agreement->ballot.size, round = agreement->ballot.round;

    while (agreement->leader < size && member_has_ended(agreements, agreement, agreement->leader))
        agreement->leader++;
    if (agreement->leader == size || round > agreement->leader + 1 ||
        !rank_find(agreements->tasks, world_rank(agreement, agreement->leader)))
        return false;
    if (round == 0 || round == agreement->leader + 1) {
        while (agreement->awaited < size &&
               !member_is_awaited(agreements, agreement, agreement->awaited))
            agreement->awaited++;
        if (agreement->awaited < size)
            return false;
    }
    if (round == 0)
        proposal_make(agreements, agreement);
    round_enter(agreement, round == agreement->leader + 1 ? ROUND_DECIDED : agreement->leader + 1);
    return true;
}

/* The first epoch in which the rank has not ended. */
static uint32_t ended_epochs(const struct rank *rank)
{
    return rank->program ? rank->programs - 1 : rank->task->exited ? UINT32_MAX : rank->programs;
}

static void ends_publish(struct agreements *agreements)
{
    const struct tasks *tasks = agreements->tasks;
    uint32_t first = table_nodes(table_of(agreements))[agreements->tree->step->node].first;

    for (int local = 0; local < tasks->rank_count; local++) {
        const struct rank *rank = tasks->ranks[local];
        struct event event = { EVENT_RANKS_ENDED,
                               .group = { .first = first + local, .epoch = ended_epochs(rank) } };

        if (event.group.epoch <= (agreements->ended ? agreements->ended[rank->number] : 0))
            continue;
        for (int i = 0; i < 64 && local + i < tasks->rank_count; i++)
            if (ended_epochs(tasks->ranks[local + i]) == event.group.epoch)
                event.group.ranks |= bit(i);
        tree_publish(agreements->tree, &event);
    }
}

static void agreements_advance(struct timer *timer)
{
    struct agreements *agreements = container_of(timer, struct agreements, timer);

    if (table_of(agreements))
        ends_publish(agreements);
    for (struct agreement *each = LIST_FIRST(&agreements->open), *next; each; each = next) {
        next = LIST_NEXT(each, others);
        while (each->callers && each->ballot.round != ROUND_DECIDED) {
            callers_hear(agreements, each);
            if (!agreement_lead(agreements, each))
                break;
        }
        if (each->changed)
            ballot_send(agreements, each, NULL);
        each->changed = false;
        if (each->ballot.round == ROUND_DECIDED)
            agreement_conclude(agreements, each);
    }
}

static bool members_are_sound(const struct agreements *agreements, struct bytes members,
                              uint32_t member, const struct rank *rank)
{
    const uint32_t *ranks = members.data, rank_count = table_of(agreements)->rank_count;
    size_t size = members.size / sizeof(*ranks);

    for (size_t i = 0; i < size; i++)
        if (ranks[i] >= rank_count)
            return false;
    return size <= rank_count && member < size && ranks[member] == rank->number;
}

static void call_take(struct agreements *agreements, struct rank *rank,
                      const struct message *message, int fd)
{
    struct bytes members = { 0 };

    if (sealed_map(fd, sizeof(uint32_t), &members) < 0) {
        answer_send(rank, message->comm, GCOLL_ERR_SYSTEM,
                    cause_text(agreements->tree->step, fd < 0 ? EMFILE : errno));
        return;
    }
    struct ballot key = { message->comm, rank->programs - 1,
                          .size = members.size / sizeof(uint32_t) };
    struct agreement *agreement = members_are_sound(agreements, members, message->rank, rank)
                                      ? agreement_get(agreements, key)
                                      : NULL;

    if (agreement && agreement->ballot.round == ROUND_DECIDED) {
        decision_tell(agreement, rank);
        if (agreement->callers)
            agreement->callers[rank->local].waits = false;
    } else if (agreement) {
        if (!agreement->callers) {
            agreement->callers = allocate(agreements->tasks->rank_count * sizeof(struct caller));
            agreement->members = members;
            members = (struct bytes){ 0 };
            agreement->stays = true;
            for (uint32_t i = 0; i < key.size && agreement->stays; i++)
                agreement->stays = rank_find(agreements->tasks, world_rank(agreement, i)) != NULL;
        }
        agreement->callers[rank->local] = (struct caller){ rank, message->rank, true };
        agreements_look(agreements);
    }
    sealed_unmap(&members);
}

static void delay_explain(const struct agreements *agreements, const struct agreement *agreement,
                          struct error *text)
{
    int named = 0;

    for (uint32_t member = 0; member < agreement->ballot.size && named <= MAX_NAMED; member++) {
        int rank = (int)world_rank(agreement, member);

        if (!member_is_awaited(agreements, agreement, member))
            continue;
        if (named++ == MAX_NAMED)
            error_append(text, " and more");
        else
            error_append(text, "%srank %d on %s", named > 1 ? ", " : "", rank,
                         table_node_of(table_of(agreements), rank)->name);
    }
    error_append(text, !named                    ? "the node that leads has not answered"
                       : agreement->ballot.round ? " called it, but did not answer afterwards"
                                                 : " never called it");
}

/* The rank stays a member, and gets the decision if it calls again. */
static void overdue_take(struct agreements *agreements, const struct rank *rank, uint64_t id)
{
    struct agreement *each;
    struct error text = { "" };

    LIST_FOREACH (each, &agreements->open, others) {
        if (each->ballot.id != id || each->ballot.round == ROUND_DECIDED || !each->callers ||
            !caller_is_waiting(each, &each->callers[rank->local]))
            continue;
        each->callers[rank->local].waits = false;
        delay_explain(agreements, each, &text);
        answer_send(rank, id, GCOLL_ERR_TIMEOUT, text.text);
    }
}

void agreements_take_message(struct agreements *agreements, struct rank *rank,
                             const struct message *message, int fd)
{
    if (message->kind == MESSAGE_SHRINK)
        call_take(agreements, rank, message, fd);
    else if (message->kind == MESSAGE_SHRINK_OVERDUE)
        overdue_take(agreements, rank, message->comm);
}

void agreements_take_event(struct agreements *agreements, const struct event *event)
{
    const struct step_table *table = table_of(agreements);

    if (table && (event->kind == EVENT_RANKS_FAILED || event->kind == EVENT_RANKS_ENDED)) {
        uint32_t epoch = event->kind == EVENT_RANKS_FAILED ? UINT32_MAX : event->group.epoch;

        if (!agreements->ended)
            agreements->ended = allocate(table->rank_count * sizeof(*agreements->ended));
        for (uint64_t set = event->group.ranks; set; set &= set - 1) {
            uint32_t rank = table_order(table)[event->group.first + bits_first(set)];

            if (agreements->ended[rank] < epoch)
                agreements->ended[rank] = epoch;
        }
    } else if (table && event->kind == EVENT_UNREACHABLE) {
        if (!agreements->unreached)
            agreements->unreached = allocate(table->node_count * sizeof(bool));
        agreements->unreached[table_ranks(table)[event->unreachable.peer].node] = true;
    }
    agreements_look(agreements);
}

/* An agent without a caller does not know the members. */
bool agreements_miss_node(const struct agreements *agreements, int node)
{
    const struct table_rank *ranks = table_ranks(table_of(agreements));
    const struct agreement *each;

    LIST_FOREACH (each, &agreements->open, others)
        for (uint32_t member = 0; member < each->ballot.size; member++)
            if (!each->callers || (int)ranks[world_rank(each, member)].node == node)
                return true;
    return agreements->unreached && agreements->unreached[node];
}

void agreements_init(struct agreements *agreements, struct tree *tree, const struct tasks *tasks)
{
    *agreements = (struct agreements){ tree, tasks,
                                       .timer = { tree->step->loop, .due = agreements_advance } };
}

static void agreement_free(void *argument)
{
    struct agreement *agreement = argument;

    agreement_forget_callers(agreement);
    free(agreement->left_out);
    free(agreement);
}

void agreements_destroy(struct agreements *agreements)
{
    timer_clear(&agreements->timer);
    tdestroy(agreements->by_id, agreement_free);
    free(agreements->ended);
    free(agreements->unreached);
}
