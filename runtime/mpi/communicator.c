/* Maps MPI's communicators to gcoll's, names them and frees them. */
#include "mpi/communicator.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "gcoll_bindings.h"
#include "mpi/abi.h"
#include "mpi/handle_map.h"
#include "mpi/library.h"
#include "mpi/poll.h"
#include "proto/mpi_env.h"
#include "util/text.h"

enum {
    /* The largest MPI_MAX_OBJECT_NAME and the smallest MPI_MAX_ERROR_STRING. */
    NAME_BYTES = 128,
    ERROR_BYTES = 256
};

static struct {
    gcoll_comm *world; /* NULL while nothing is forwarded */
    int key;           /* of the attribute whose deletion tells that a communicator is freed */
    _Atomic uint32_t ids_given;
    struct handle_map map;
} all;

__attribute__((cold, noinline)) static int error_make(void)
{
    char text[ERROR_BYTES - 1];
    int code = abi.error_other;

    /* A fatal handler may not show the text, and may cut it. */
    dprintf(STDERR_FILENO, "%s\n", gcoll_last_error());
    text_copy(text, sizeof(text), gcoll_last_error());
    if (real.MPI_Add_error_code(abi.error_other, &code) == MPI_SUCCESS)
        real.MPI_Add_error_string(code, text);
    return code;
}

int communicator_error(struct communicator *communicator, int gcoll_result)
{
    /* A rejected call leaves the communicator sound. */
    if (gcoll_result == GCOLL_ERR_ARGUMENT || gcoll_result == GCOLL_ERR_STATE)
        return error_make();
    if (!communicator->error)
        communicator->error = error_make();
    return communicator->error;
}

int communicator_raise(const struct communicator *communicator, int code)
{
    if (code != MPI_SUCCESS)
        real.MPI_Comm_call_errhandler(communicator->handle, code);
    return code;
}

void communicator_release(struct communicator *communicator)
{
    if (--communicator->holders > 0)
        return;
    gcoll_comm_free(communicator->own);
    free(communicator);
}

int attribute_copy_nothing(mpi_handle comm, int key, void *state, void *value, void *copy,
                           int *is_copied)
{
    (void)comm, (void)key, (void)state, (void)value, (void)copy;
    *is_copied = 0;
    return MPI_SUCCESS;
}

static int attribute_delete(mpi_handle comm, int key, void *value, void *state)
{
    struct communicator *communicator = value;

    (void)comm, (void)key, (void)state;
    handle_map_remove(&all.map, communicator->handle);
    communicator->handle = abi.comm_self;
    communicator_release(communicator);
    return MPI_SUCCESS;
}

/* `members` has room for twice the size. False if one is of another world, as after a spawn. */
static bool members_find(const struct communicator *communicator, int *members)
{
    int size = communicator->size, *ranks = members + size;
    mpi_handle group = 0, world = 0;
    bool are_known = true;

    for (int i = 0; i < size; i++)
        members[i] = ranks[i] = i;
    if (communicator->handle == abi.comm_world)
        return true;
    real.MPI_Comm_group(communicator->handle, &group);
    real.MPI_Comm_group(abi.comm_world, &world);
    real.MPI_Group_translate_ranks(group, size, ranks, world, members);
    real.MPI_Group_free(&group);
    real.MPI_Group_free(&world);
    for (int i = 0; i < size; i++)
        are_known &= members[i] != MPI_UNDEFINED;
    return are_known;
}

static bool members_share_node(const int *members, int size)
{
    gcoll_comm *node;
    int found = 0;

    if (gcoll_comm_get("node", &node) < 0 || size > gcoll_size(node))
        return false;
    for (int local = 0; local < gcoll_size(node); local++)
        for (int i = 0, rank = gcoll_world_rank(node, local); i < size; i++)
            found += members[i] == rank;
    return found == size;
}

static void name_update(const struct communicator *communicator)
{
    char name[NAME_BYTES + 1] = "";
    int length;

    if (real.MPI_Comm_get_name(communicator->handle, name, &length) == MPI_SUCCESS && name[0])
        gcoll_comm_set_name(communicator->own, name);
}

/* The ID is the first member's world rank, and a number that this member has not given before. */
static int own_make(struct communicator *communicator, const int *members)
{
    uint32_t number = communicator->rank == 0 ? all.ids_given++ : 0;
    int result = real.MPI_Bcast(&number, 1, abi.int32, 0, communicator->handle);
    char name[NAME_BYTES];

    if (result != MPI_SUCCESS)
        return result;
    result = gcoll_comm_create_with_id(all.world, members, communicator->size,
                                       (uint64_t)members[0] << 32 | number, &communicator->own);
    if (result < 0)
        return communicator_raise(communicator, error_make());
    gcoll_comm_set_poll(communicator->own, poll_mpi);
    snprintf(name, sizeof(name), "MPI_Comm %d.%u", members[0], number);
    gcoll_comm_set_name(communicator->own, name);
    name_update(communicator);
    return MPI_SUCCESS;
}

static int intracommunicator_map(struct communicator *communicator)
{
    real.MPI_Comm_rank(communicator->handle, &communicator->rank);
    real.MPI_Comm_size(communicator->handle, &communicator->size);
    int *members = calloc(communicator->size, 2 * sizeof(int)), result = MPI_SUCCESS;

    if (!members)
        return communicator_raise(communicator, abi.error_no_memory);
    if (members_find(communicator, members) && !(library.selection & SELECTION_MULTINODE &&
                                                 members_share_node(members, communicator->size)))
        result = own_make(communicator, members);
    free(members);
    return result;
}

__attribute__((cold, noinline)) static int communicator_map(mpi_handle comm,
                                                            struct communicator **mapped)
{
    int is_inter = 0;

    if (!comm || comm == abi.comm_null)
        return LEFT_TO_MPI;
    int result = real.MPI_Comm_test_inter(comm, &is_inter);

    if (result != MPI_SUCCESS)
        return result;
    struct communicator *communicator = malloc(sizeof(*communicator));

    if (!communicator)
        return communicator_raise(&(struct communicator){ .handle = comm }, abi.error_no_memory);
    *communicator = (struct communicator){ .handle = comm, .holders = 1 };
    if (!is_inter)
        result = intracommunicator_map(communicator);
    if (result == MPI_SUCCESS && !handle_map_add(&all.map, comm, communicator))
        result = communicator_raise(communicator, abi.error_no_memory);
    if (result != MPI_SUCCESS) {
        communicator_release(communicator);
        return result;
    }
    *mapped = communicator;
    /* The predefined two must outlast the program's own callbacks in MPI_Finalize. */
    if (comm == abi.comm_world || comm == abi.comm_self)
        return MPI_SUCCESS;
    return real.MPI_Comm_set_attr(comm, all.key, communicator);
}

struct communicator *communicator_find(mpi_handle comm)
{
    struct communicator *found = all.world ? handle_map_find(&all.map, handle_clean(comm)) : NULL;

    return found && found->own ? found : NULL;
}

int communicator_get(mpi_handle comm, struct communicator **communicator)
{
    int result = MPI_SUCCESS;

    if (!all.world)
        return LEFT_TO_MPI;
    if (!(*communicator = handle_map_find(&all.map, handle_clean(comm))))
        result = communicator_map(handle_clean(comm), communicator);
    if (result != MPI_SUCCESS)
        return result;
    return *communicator && (*communicator)->own ? MPI_SUCCESS : LEFT_TO_MPI;
}

/* A collective in another library's attribute callback maps a communicator again as it is freed,
 * and MPI may not delete an attribute that comes so late. The handle may now be a new one's. */
static void stale_entry_drop(mpi_handle comm)
{
    struct communicator *entry = all.world ? handle_map_find(&all.map, comm) : NULL;
    int is_set = 1;
    void *value;

    if (entry && real.MPI_Comm_get_attr(comm, all.key, &value, &is_set) == MPI_SUCCESS && !is_set)
        attribute_delete(comm, all.key, entry, NULL);
}

int communicator_made(int result, void *comm)
{
    struct communicator *communicator;

    if (result != MPI_SUCCESS)
        return result;
    stale_entry_drop(handle_clean(handle_at(comm, 0)));
    result = communicator_get(handle_at(comm, 0), &communicator);
    return result == LEFT_TO_MPI ? MPI_SUCCESS : result;
}

int communicator_named(int result, mpi_handle comm)
{
    const struct communicator *communicator = communicator_find(comm);

    if (result == MPI_SUCCESS && communicator)
        name_update(communicator);
    return result;
}

int communicators_open(gcoll_comm *world)
{
    int result =
        real.MPI_Comm_create_keyval(attribute_copy_nothing, attribute_delete, &all.key, NULL);

    if (result == MPI_SUCCESS && (result = poll_open()) == MPI_SUCCESS)
        all.world = world;
    return communicator_made(result, &abi.comm_world);
}

void communicators_close(void)
{
    if (all.world)
        poll_close();
    all.world = NULL;
}
