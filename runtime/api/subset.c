/* Communicators that a program makes from others. gcoll_comm_split() gathers every rank's color and
 * key, and gcoll_comm_create() needs no communication. In both, each member derives the new ID from
 * the parent's. */
#include <stdio.h>
#include <stdlib.h>

#include "core/comm.h"
#include "util/bits.h"

/* Keeps the two kinds of derived ID apart. */
enum {
    DERIVED_BY_SPLIT,
    DERIVED_BY_CREATE
};

/* One rank's arguments to gcoll_comm_split(). */
struct wish {
    int32_t color, key, rank;
};

static int wish_compare(const void *first, const void *second)
{
    const struct wish *a = first, *b = second;

    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : a->rank - b->rank;
}

static int split_make(gcoll_comm *comm, struct wish *wishes, int color, uint32_t number,
                      gcoll_comm **new_comm)
{
    uint64_t id = id_derive(id_derive(id_derive(comm->id, DERIVED_BY_SPLIT), number), color);
    char name[COMM_NAME_BYTES];
    int size = 0;

    for (int rank = 0; rank < comm->size; rank++)
        if (wishes[rank].color == color)
            wishes[size++] = wishes[rank];
    qsort(wishes, size, sizeof(*wishes), wish_compare);
    int *members = calloc(size + 1, sizeof(int));

    if (!members)
        return fail_for_memory();
    for (int i = 0; i < size; i++)
        members[i] = comm_world_rank(comm, wishes[i].rank);
    snprintf(name, sizeof(name), "%.200s/color %d", comm->name, color);
    runtime_lock();
    int result = comm_make(id, name, members, size, new_comm);

    runtime_unlock();
    return result;
}

int gcoll_comm_split(gcoll_comm *comm, int color, int key, gcoll_comm **new_comm)
{
    if (!comm || !new_comm)
        return fail_for_null("gcoll_comm_split",
                             comm ? "the place for the result" : "the communicator");
    struct wish own = { color, key, comm->rank }, *wishes = malloc(comm->size * sizeof(own));
    uint32_t number = comm->history.next_number;

    if (!wishes)
        return fail_for_memory();
    int result = gcoll_allgather(comm, &own, wishes, 3, GCOLL_INT32, NULL);

    if (result == GCOLL_OK && color < 0)
        *new_comm = NULL;
    else if (result == GCOLL_OK)
        result = split_make(comm, wishes, color, number, new_comm);
    free(wishes);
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

static struct creation *creation_get(gcoll_comm *comm, const int *ranks, int n)
{
    uint64_t list_id = id_derive(comm->id, DERIVED_BY_CREATE);
    struct creation *creation = comm->creations;

    for (int i = 0; i < n; i++)
        list_id = id_derive(list_id, ranks[i]);
    while (creation && creation->list_id != list_id)
        creation = creation->next;
    if (!creation && (creation = malloc(sizeof(*creation)))) {
        *creation = (struct creation){ comm->creations, list_id, 0 };
        comm->creations = creation;
    }
    return creation;
}

static int create_make(gcoll_comm *comm, const int *ranks, int n, gcoll_comm **new_comm)
{
    struct creation *creation = creation_get(comm, ranks, n);
    int *members = creation ? calloc(n, sizeof(int)) : NULL;
    char name[COMM_NAME_BYTES];

    if (!members)
        return fail_for_memory();
    for (int i = 0; i < n; i++)
        members[i] = comm_world_rank(comm, ranks[i]);
    snprintf(name, sizeof(name), "%.200s/%d ranks from %d", comm->name, n, ranks[0]);
    /* Counting down keeps this ID apart from that of a list that is one rank longer. */
    int result =
        comm_make(id_derive(creation->list_id, ~creation->times - 1), name, members, n, new_comm);

    creation->times += result == GCOLL_OK;
    return result;
}

int gcoll_comm_create(gcoll_comm *comm, const int *ranks, int n, gcoll_comm **new_comm)
{
    if (!comm || !ranks || !new_comm)
        return fail_for_null("gcoll_comm_create", !comm   ? "the communicator"
                                                  : ranks ? "the place for the result"
                                                          : "the list of ranks");
    int result = list_check(comm, ranks, n);

    if (result < 0)
        return result;
    runtime_lock();
    if ((result = runtime_check()) == GCOLL_OK)
        result = create_make(comm, ranks, n, new_comm);
    runtime_unlock();
    return result;
}
