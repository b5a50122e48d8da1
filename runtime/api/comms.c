/* The public calls on communicators: making one from another, and querying, naming, aborting and
 * freeing one. gcoll_comm_split() gathers every rank's color and key, and gcoll_comm_create() needs
 * no communication. In both, each member derives the new ID from the parent's. */
#include <stdio.h>
#include <stdlib.h>

#include "core/comm_make.h"
#include "core/fault/failure.h"
#include "core/fault/shrink.h"
#include "core/progress.h"
#include "core/rank.h"
#include "core/status_page.h"
#include "gcoll_bindings.h"
#include "util/bits.h"
#include "util/text.h"

/* One rank's arguments to gcoll_comm_split(). Among those of one color, the rank replaces that. */
struct split_entry {
    union {
        int32_t color, rank;
    };
    int32_t key;
};

static int entry_compare(const void *first, const void *second)
{
    const struct split_entry *a = first, *b = second;

    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : a->rank - b->rank;
}

static int split_make(gcoll_comm *comm, struct split_entry *entries, int color, uint32_t number,
                      gcoll_comm **new_comm)
{
    uint64_t id = id_derive(id_derive(id_derive(comm->entry.id, DERIVED_BY_SPLIT), number), color);
    char name[COMM_NAME_BYTES];
    int size = 0;

    for (int rank = 0; rank < comm->size; rank++)
        if (entries[rank].color == color)
            entries[size++] = (struct split_entry){ .rank = rank, .key = entries[rank].key };
    qsort(entries, size, sizeof(*entries), entry_compare);
    int *members = calloc(size + 1, sizeof(int));

    if (!members)
        return fail_for_memory();
    for (int i = 0; i < size; i++)
        members[i] = comm_world_rank(comm, entries[i].rank);
    snprintf(name, sizeof(name), "%.200s/color %d", comm->name, color);
    context_lock(comm->context);
    int result = comm_make(comm->context, id, name, members, size, new_comm);

    context_unlock(comm->context);
    return result;
}

int gcoll_comm_split(gcoll_comm *comm, int color, int key, gcoll_comm **new_comm)
{
    if (!comm || !new_comm)
        return fail_for_null("gcoll_comm_split",
                             comm ? "the place for the result" : "the communicator");
    struct split_entry own = { .color = color, .key = key },
                       *entries = malloc(comm->size * sizeof(own));
    uint32_t number = comm->history.next_number;

    if (!entries)
        return fail_for_memory();
    int result = gcoll_allgather(comm, &own, entries, 2, GCOLL_INT32, NULL);

    if (result == GCOLL_OK && color < 0)
        *new_comm = NULL;
    else if (result == GCOLL_OK)
        result = split_make(comm, entries, color, number, new_comm);
    free(entries);
    return result;
}

static int list_check(const gcoll_comm *comm, const int *ranks, int n)
{
    bool *listed = calloc(comm->size, sizeof(bool));
    int result = listed ? GCOLL_OK : fail_for_memory();

    for (int i = 0; i < n && result == GCOLL_OK; i++) {
        if (ranks[i] < 0 || ranks[i] >= comm->size)
            result = fail(GCOLL_ERR_ARGUMENT, "gcoll_comm_create: '%s' has no rank %d; use 0 to %d",
                          comm->name, ranks[i], comm->size - 1);
        else if (listed[ranks[i]])
            result = fail(GCOLL_ERR_ARGUMENT,
                          "gcoll_comm_create: rank %d is listed twice; list it once", ranks[i]);
        else
            listed[ranks[i]] = true;
    }
    if (result == GCOLL_OK && !listed[comm->rank])
        result = fail(GCOLL_ERR_ARGUMENT,
                      "gcoll_comm_create: the caller, rank %d of '%s', is not listed; call it on "
                      "members only",
                      comm->rank, comm->name);
    free(listed);
    return result;
}

/* Counts the times that gcoll_comm_create() has been given one list. */
struct creation {
    struct id_entry list;
    uint64_t times;
};

static struct creation *creation_get(gcoll_comm *comm, const int *ranks, int n)
{
    uint64_t list_id = id_derive(comm->entry.id, DERIVED_BY_CREATE);

    for (int i = 0; i < n; i++)
        list_id = id_derive(list_id, ranks[i]);
    struct creation *creation = id_map_find(&comm->creations, list_id);

    if (!creation && (creation = malloc(sizeof(*creation)))) {
        *creation = (struct creation){ .list.id = list_id };
        id_map_add(&comm->creations, &creation->list);
    }
    return creation;
}

static int create_make(gcoll_comm *comm, const int *ranks, int n, uint64_t id,
                       gcoll_comm **new_comm)
{
    int *members = calloc(n, sizeof(int));
    char name[COMM_NAME_BYTES];

    if (!members)
        return fail_for_memory();
    for (int i = 0; i < n; i++)
        members[i] = comm_world_rank(comm, ranks[i]);
    snprintf(name, sizeof(name), "%.200s/%d ranks from %d", comm->name, n, ranks[0]);
    return comm_make(comm->context, id, name, members, n, new_comm);
}

static int create_in_order(gcoll_comm *comm, const int *ranks, int n, gcoll_comm **new_comm)
{
    struct creation *creation = creation_get(comm, ranks, n);

    if (!creation)
        return fail_for_memory();
    /* Counting down keeps this ID apart from that of a list that is one rank longer. */
    int result =
        create_make(comm, ranks, n, id_derive(creation->list.id, ~creation->times - 1), new_comm);

    creation->times += result == GCOLL_OK;
    return result;
}

static int create_with_id(gcoll_comm *comm, const int *ranks, int n, uint64_t given,
                          gcoll_comm **new_comm)
{
    uint64_t id = id_derive(id_derive(comm->entry.id, DERIVED_FROM_CALLER), given);

    if (comm_find(comm->context, id))
        return fail(GCOLL_ERR_STATE,
                    "gcoll_comm_create_with_id: the ID is in use on '%s'; give a new one",
                    comm->name);
    return create_make(comm, ranks, n, id, new_comm);
}

static int create(gcoll_comm *comm, const int *ranks, int n, const uint64_t *id,
                  gcoll_comm **new_comm)
{
    if (!comm || !ranks || !new_comm)
        return fail_for_null("gcoll_comm_create", !comm   ? "the communicator"
                                                  : ranks ? "the place for the result"
                                                          : "the list of ranks");
    int result = list_check(comm, ranks, n);

    if (result < 0)
        return result;
    context_lock(comm->context);
    if ((result = rank_check(comm->context)) == GCOLL_OK)
        result = id ? create_with_id(comm, ranks, n, *id, new_comm)
                    : create_in_order(comm, ranks, n, new_comm);
    context_unlock(comm->context);
    return result;
}

int gcoll_comm_create(gcoll_comm *comm, const int *ranks, int n, gcoll_comm **new_comm)
{
    return create(comm, ranks, n, NULL, new_comm);
}

int gcoll_comm_create_with_id(gcoll_comm *comm, const int *ranks, int n, uint64_t id,
                              gcoll_comm **new_comm)
{
    return create(comm, ranks, n, &id, new_comm);
}

int gcoll_comm_shrink(gcoll_comm *comm, gcoll_comm **survivors)
{
    if (!comm || !survivors)
        return fail_for_null("gcoll_comm_shrink",
                             comm ? "the place for the result" : "the communicator");
    struct context *context = comm->context;

    context_lock(context);
    int result = rank_check(context);

    if (result == GCOLL_OK)
        result = shrink_run(comm, survivors);
    context_unlock(context);
    return result;
}

int gcoll_rank(const gcoll_comm *comm)
{
    return comm ? comm->rank : fail_for_null("gcoll_rank", "the communicator");
}

int gcoll_size(const gcoll_comm *comm)
{
    return comm ? comm->size : fail_for_null("gcoll_size", "the communicator");
}

int gcoll_world_rank(const gcoll_comm *comm, int rank)
{
    if (!comm)
        return fail_for_null("gcoll_world_rank", "the communicator");
    if (rank < 0 || rank >= comm->size)
        return fail(GCOLL_ERR_ARGUMENT, "gcoll_world_rank: '%s' has no rank %d; use 0 to %d",
                    comm->name, rank, comm->size - 1);
    return comm_world_rank(comm, rank);
}

int gcoll_comm_set_name(gcoll_comm *comm, const char *name)
{
    if (!comm || !name)
        return fail_for_null("gcoll_comm_set_name", comm ? "the name" : "the communicator");
    if (!name[0])
        return fail(GCOLL_ERR_ARGUMENT, "gcoll_comm_set_name: the name is empty; give some text");
    context_lock(comm->context);
    int result = rank_check(comm->context);

    if (result == GCOLL_OK) {
        text_copy(comm->name, sizeof(comm->name), name);
        text_make_plain(comm->name, sizeof(comm->name));
        status_page_rename(comm);
        comm->profile_entry = NULL;
    }
    context_unlock(comm->context);
    return result;
}

int gcoll_comm_abort(gcoll_comm *comm)
{
    if (!comm)
        return fail_for_null("gcoll_comm_abort", "the communicator");
    context_lock(comm->context);
    int result = rank_check(comm->context);

    if (result == GCOLL_OK) {
        failure_raise(comm, GCOLL_ERR_ABORTED, "%s called gcoll_comm_abort; see that rank's output",
                      own_name(comm->context));
        progress_settle(comm->context);
    }
    context_unlock(comm->context);
    return result;
}

int gcoll_comm_free(gcoll_comm *comm)
{
    int result = GCOLL_OK;

    if (!comm || comm->prebuilt)
        return GCOLL_OK;
    struct context *context = comm->context;

    context_lock(context);
    if (comm->active_requests > 0)
        result = fail(GCOLL_ERR_STATE, "gcoll_comm_free: '%s' has active requests; wait for them",
                      comm->name);
    else
        comm_release(comm);
    context_unlock(context);
    return result;
}
