/* The slow paths of the status page: giving a communicator a mark, and publishing a waiting
 * call. */
#include "core/status_page.h"

#include "util/ranges.h"
#include "util/text.h"

struct activity_mark *status_page_take_mark(struct gcoll_comm *comm)
{
    struct activity *activity = &comm->context->state->activity;
    struct activity_mark *mark = &activity->marks[activity->marks_taken++ % ACTIVITY_MARKS];

    *mark = (struct activity_mark){ comm->entry.id, comm->started, comm->ended, .name = "" };
    text_copy(mark->name, sizeof(mark->name), comm->name);
    return comm->mark = mark;
}

void status_page_rename(const struct gcoll_comm *comm)
{
    struct activity_mark *marks[] = { comm->mark, &comm->context->state->activity.wait.call };

    for (int i = 0; i < 2; i++)
        if (marks[i] && marks[i]->comm == comm->entry.id)
            text_copy(marks[i]->name, sizeof(marks[i]->name), comm->name);
}

void status_page_wait(const struct gcoll_request *request, int awaited, bool with_members)
{
    const struct gcoll_comm *comm = request->comm;
    struct activity_wait *wait = &comm->context->state->activity.wait;
    bool paired = collective_is_point_to_point(request->call.collective);

    if (comm->context->shown != request) {
        comm->context->shown = request;
        wait->call = (struct activity_mark){ .comm = comm->entry.id,
                                             .started = paired ? 0 : request->place,
                                             .number = request->number,
                                             .call = request->signature.call,
                                             .count_word = request->signature.count_word };
        text_copy(wait->call.name, sizeof(wait->call.name), comm->name);
        wait->members[0] = '\0';
        wait->since_ms = request->waiting_since_ms;
    }
    wait->awaited = awaited;
    if (with_members && !paired && !wait->members[0])
        rank_list_write(&comm->members, wait->members, sizeof(wait->members));
}
