/* Loads a step's settings and the site's policy, and chooses PMIx or the direct exchange. */
#include "launch/task/resolve.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config/foreign_setting.h"
#include "config/site.h"
#include "proto/forwarded.h"
#include "topo/gpu_visible.h"

#define ASYNC_MODEX "pmix_base_async_modex"

#ifdef WITHOUT_PMIX
#define BUILT_WITH_PMIX false
#else
#define BUILT_WITH_PMIX true
#endif

static int policy_load(struct site_policy *policy, const char *arguments, struct error *error)
{
    struct word rest = word_of(arguments), argument;
    int result = 0;

    policy_init(policy);
    while (word_split(&rest, '\n', &argument))
        result |= policy_argument_apply(policy, argument, error);
    return result;
}

/* Open MPI reads many spellings as true, so whatever is not plainly off counts. */
static bool is_switched_on(struct word value)
{
    char text[16];
    struct error unused;
    bool on = true;

    text_copy(text, value.length < (int)sizeof(text) ? (size_t)value.length + 1 : sizeof(text),
              value.start);
    switch_parse(text, &on, &unused);
    return on;
}

bool file_sets_async_modex(const char *directory, const char *name)
{
    struct word value = foreign_setting(directory, name, ASYNC_MODEX);

    return value.start && is_switched_on(value);
}

/* An earlier fence breaks Open MPI's asynchronous modex, and works only with the hash store. */
static bool pmix_would_disturb(void)
{
    const char *async = getenv("OMPI_MCA_" ASYNC_MODEX), *store = getenv("PMIX_MCA_gds");

    if (store && strcmp(store, "hash") != 0)
        return true;
    if (async)
        return is_switched_on(word_of(async));
    return file_sets_async_modex(getenv("HOME"), "/.openmpi/mca-params.conf") ||
           file_sets_async_modex("/etc", "/openmpi/openmpi-mca-params.conf");
}

/* PMIx's variables may be left over from an outer step. */
static bool step_has_pmix(void)
{
    const char *type = getenv("SLURM_MPI_TYPE");

    return getenv("PMIX_NAMESPACE") && type && !strncmp(type, "pmix", 4);
}

/* A site that names a range of ports may have closed all others. Slurm's PMIx servers dial each
 * other on any port, and kill the step if they cannot. Sending their messages through slurmd is no
 * way out: Open MPI 5 then fails one launch in seven. So that is left to whoever sets Slurm's
 * variable for it. */
static bool pmix_may_be_walled(const struct agent_args *agent_args)
{
    return port_policy_is_set(agent_args->ports) && !getenv("SLURM_PMIX_DIRECT_CONN");
}

/* A site's exchange=pmix applies where the step has PMIx. Only a user's own request for PMIx is
 * an error without it. */
static int exchange_choose(struct agent_args *agent_args, struct error *error)
{
    int wanted = agent_args->settings.exchange;
    bool demanded =
        wanted == EXCHANGE_PMIX && !agent_args->task.unasked && getenv(FORWARDED_PREFIX "EXCHANGE");
    bool suits = wanted == EXCHANGE_PMIX || (!agent_args->task.unasked && !pmix_would_disturb());

    if (step_is_of_one_node(&agent_args->task) || wanted == EXCHANGE_DIRECT)
        return 0;
    if (!BUILT_WITH_PMIX && demanded)
        return error_set(error, "the exchange is set to pmix, but gcoll was built --without-pmix; "
                                "use --gcoll-exchange=direct");
    if (!step_has_pmix() && demanded)
        return error_set(error,
                         "the exchange is set to pmix, but this step has no PMIx; use --mpi=pmix "
                         "if Slurm has it, or --gcoll-exchange=direct");
    if (BUILT_WITH_PMIX && step_has_pmix() && suits && !pmix_may_be_walled(agent_args))
        agent_args->exchange = EXCHANGE_PMIX;
    return 0;
}

/* A step that has gcoll only by the site's default must not notice gcoll. */
static void settings_restrain(struct settings *settings, const struct site_policy *policy)
{
    settings->timeout_ms = policy->default_timeout_ms;
    settings->bind = policy->default_bind;
    settings->exchange = policy->exchange;
    settings->exports = 0;
    settings->workers = 0;
    settings->nccl_net = 0;
    settings->mpi = 0;
    settings->profile[0] = settings->trace[0] = '\0';
}

static int ranks_count(struct agent_args *agent_args, struct error *error)
{
    const struct task_args *task = &agent_args->task;
    int workers = agent_args->settings.workers;
    struct gpu_id gpus[GPU_MAX];

    if (workers == WORKERS_PER_GPU) {
        workers = gpu_visible_list("", environ, gpus);
        if (task->command.gpus_left > 0 && task->command.gpus_left < workers)
            workers = task->command.gpus_left;
        if (workers == 0)
            return error_set(error,
                             "--gcoll-workers=gpu finds no GPU in the tasks on %s; ask Slurm for "
                             "some, or give a number",
                             task->node);
    }
    if ((uint64_t)workers * task->local_count > MAX_LOCAL_TASKS ||
        (uint64_t)workers * task->world_size > MAX_RANKS)
        return error_set(error,
                         "gcoll takes at most %d ranks on a node and %d in a step; lower "
                         "--gcoll-workers",
                         MAX_LOCAL_TASKS, MAX_RANKS);
    agent_args->ranks_per_task = workers ? workers : 1;
    return 0;
}

/* srun checks this too, but cannot count workers, or the tasks of a heterogeneous step. */
static int typed_mesh_check(const struct agent_args *agent_args, struct error *error)
{
    struct mesh mesh = agent_args->settings.mesh;

    return getenv(FORWARDED_MESH_TYPED) ? mesh_fit(&mesh, agent_args_rank_count(agent_args), error)
                                        : 0;
}

void agent_args_resolve(struct agent_args *agent_args)
{
    const char *arguments = agent_args->task.site_arguments;
    const char *srun_ports = getenv(FORWARDED_SRUN_PORTS);
    struct site_policy policy;
    struct error error;

    if (site_settings_load(&agent_args->settings, arguments, &error) < 0)
        error_format(&agent_args->problem, "on node %s, %s", agent_args->task.node, error.text);
    if (policy_load(&policy, arguments, &error) < 0)
        error_format(&agent_args->problem, "on node %s, %s; ask the site to correct it",
                     agent_args->task.node, error.text);
    if (agent_args->task.unasked)
        settings_restrain(&agent_args->settings, &policy);
    agent_args->ports.required = policy.ports;
    if (srun_ports && !policy.ports.high)
        port_range_read(srun_ports, &agent_args->ports.preferred);
    agent_args->exchange = EXCHANGE_DIRECT;
    agent_args->ranks_per_task = 1;
    /* The choice reads a file in the user's home, which may be on a shared file system. */
    if (agent_args->task.local != 0)
        return;
    if (exchange_choose(agent_args, &error) < 0 || ranks_count(agent_args, &error) < 0 ||
        typed_mesh_check(agent_args, &error) < 0)
        agent_args->problem = error;
}
