/* Decides in MPI_Init whether MPI's ranks are gcoll's, and counts calls for the profile. */
#include "mpi/world.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "gpu/driver/loaded.h"
#include "mpi/abi.h"
#include "mpi/communicator.h"
#include "mpi/library.h"
#include "proto/profile.h"
#include "proto/worker.h"

static struct {
    int rank, size;
    bool has_launcher, takes_persistent;
    struct profile_mpi *profile; /* NULL if the step has none */
} world;

/* Each entry becomes the least over all ranks. */
struct vote {
    int32_t objector; /* a rank that cannot forward */
    int32_t selection, negated_selection;
    int32_t takes_persistent;
};

bool world_takes_persistent(void)
{
    return world.takes_persistent;
}

void world_count(enum mpi_collective collective, bool is_taken)
{
    if (world.profile)
        atomic_fetch_add_explicit(&world.profile->counts[is_taken][collective], 1,
                                  memory_order_relaxed);
}

/* srun chooses the PMI by the command, which may not show its MPI. These then abort in MPI_Init. */
static const char *missing_pmi(void)
{
    bool is_open_mpi = dlsym(library.handle, "opal_progress"), has_pmix = getenv("PMIX_RANK");

    if (world.has_launcher || !getenv("SLURM_STEP_ID") || getenv("PMI_FD"))
        return NULL;
    if (is_open_mpi)
        return has_pmix || dlsym(library.handle, "PMPI_Session_init") ? NULL : "pmix";
    return has_pmix && !dlsym(library.handle, "PMIx_Init") ? "pmi2" : NULL;
}

void world_expect(void)
{
    /* MPI_Init may set these itself. */
    world.has_launcher = getenv("OMPI_COMM_WORLD_SIZE") || getenv("MPI_LOCALNRANKS");
    const char *type = missing_pmi();

    dlerror();
    /* Every node says so, because the first task to abort may end the others. */
    if (type && word_is(worker_variable("GCOLL_LOCAL_RANK"), "0"))
        dprintf(STDERR_FILENO,
                "gcoll: if MPI_Init fails, the step lacks its PMI; give srun --mpi=%s\n", type);
}

/* Asks no other rank, because those that another launcher started may lack this library. */
static int ranks_check(struct error *error)
{
    const char *text = getenv("GCOLL_SIZE");
    long size = 0;

    if (world.has_launcher)
        return error_set(error, "mpirun started these ranks; start the program itself with srun");
    if (getenv(WORKERS_VARIABLE))
        return error_set(error,
                         "gcoll's ranks are workers and not MPI's; leave out --gcoll-workers");
    if (!text || !word_to_number(word_of(text), INT32_MAX, &size) || size != world.size)
        return error_set(error,
                         "MPI_COMM_WORLD has size %d and the step %ld; for one world, give srun "
                         "--mpi=pmix for Open MPI or --mpi=pmi2 for MPICH",
                         world.size, size);
    return 0;
}

/* MPI lets each buffer of each rank be on a device or not, so no rank could decide by its own. A
 * library that takes device buffers has loaded the driver by now, or loads it for the task's GPU.
 * Level Zero's loader is no sign: Debian 13's hwloc brings it into every Open MPI program. */
static int devices_check(struct error *error)
{
    static const char *const drivers[] = { "libcuda.so", "libamdhip64", "libhsa-runtime",
                                           "libze_intel_gpu" };

    if (worker_variable("GCOLL_TASK_GPUS").length > 0)
        return error_set(error, "rank %d has a GPU, and its buffers may be there", world.rank);
    for (size_t i = 0; i < sizeof(drivers) / sizeof(drivers[0]); i++)
        if (loaded_find(drivers[i]))
            return error_set(error, "rank %d has loaded %s, and its buffers may be on a GPU",
                             world.rank, drivers[i]);
    return 0;
}

/* Attaches before any other check, so that all tasks count this as their next gcoll program. */
static int rank_join(gcoll_comm **own, struct error *error)
{
    if (gcoll_comm_get("world", own) < 0)
        return error_set(error, "%s", gcoll_last_error());
    if (gcoll_rank(*own) != world.rank)
        return error_set(error, "MPI's rank %d is task %d of the step", world.rank,
                         gcoll_rank(*own));
    return devices_check(error);
}

/* MPI_Finalize first deletes the attributes of MPI_COMM_SELF, the oldest last. So this runs after
 * the collectives that libraries make in their own such callbacks. */
static int world_close(mpi_handle comm, int key, void *value, void *state)
{
    (void)comm, (void)key, (void)value, (void)state;
    communicators_close();
    return MPI_SUCCESS;
}

static void refusal_print(const char *cause)
{
    dprintf(STDERR_FILENO, "gcoll: warning: --gcoll-mpi is off, because %s\n", cause);
}

static int world_agree(void)
{
    gcoll_comm *own = NULL;
    struct error error;
    struct vote vote = {
        .objector = rank_join(&own, &error) < 0 ? world.rank : world.size,
        .selection = (int32_t)library.selection,
        .negated_selection = -(int32_t)library.selection,
        /* A wrapper might go straight to MPI, to which gcoll's requests always seem complete. */
        .takes_persistent = !library.has_wrapped_requests,
    };
    int result = real.MPI_Allreduce((void *)abi.in_place, &vote, sizeof(vote) / sizeof(int32_t),
                                    abi.int32, abi.min, abi.comm_world);

    world.profile = gcoll_private_mpi_counts();
    world.takes_persistent = vote.takes_persistent;
    if (result != MPI_SUCCESS)
        return result;
    if (vote.objector == world.size && vote.selection == -vote.negated_selection)
        return communicators_open(own);
    if (vote.objector == world.rank)
        refusal_print(error.text);
    else if (vote.objector == world.size && world.rank == 0)
        refusal_print("the ranks differ in its list; give them one");
    return MPI_SUCCESS;
}

int world_open(int result)
{
    struct error error;
    int key;

    if (result != MPI_SUCCESS)
        return result;
    real.MPI_Comm_rank(abi.comm_world, &world.rank);
    real.MPI_Comm_size(abi.comm_world, &world.size);
    if (ranks_check(&error) < 0) {
        if (world.rank == 0 && task_is_first())
            refusal_print(error.text);
        return MPI_SUCCESS;
    }
    if ((result = real.MPI_Comm_create_keyval(attribute_copy_nothing, world_close, &key, NULL)) ||
        (result = real.MPI_Comm_set_attr(abi.comm_self, key, NULL)))
        return result;
    return world_agree();
}
