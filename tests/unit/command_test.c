/* What is read from a step's command. Each command is given as the script of `sh -c`. */
#include "launch/task/command.h"

#include "step_fixture.h"

static struct command_traits examine(const char *script)
{
    char *words[] = { "sh", "-c", (char *)script };

    char *environment[] = { "SLURM_JOB_NUM_NODES=6",
                            "TWO=2",
                            "SCRIPT=train",
                            "ALONE=--max-restarts 3  --nnodes 1",
                            "NOTHING=",
                            NULL };

    return command_examine(words, 3, environment);
}

static void launchers_are_told_from_names_that_look_like_them(void **state)
{
    const struct {
        const char *script;
        enum launcher launcher;
    } rows[] = {
        { "/opt/env/bin/torchrun train.py", LAUNCHER_TORCHRUN },
        { "cd /x && python3 -u -m torch.distributed.launch train.py", LAUNCHER_TORCHRUN },
        { "apptainer exec --nv image.sif bash -c \"torchrun train.py\"", LAUNCHER_TORCHRUN },
        { "accelerate \\\n launch train.py", LAUNCHER_OTHER },
        { "python -m accelerate.commands.launch train.py", LAUNCHER_OTHER },
        { "A=1 deepspeed --num_gpus 2 train.py", LAUNCHER_OTHER },
        { "mpirun.openmpi -n 2 torchrun train.py", LAUNCHER_OTHER },
        { "python train.py torchrun deepspeed", LAUNCHER_UNSEEN },
        { "python -m train mpirun", LAUNCHER_UNSEEN },
        { "cd /src/deepspeed; conda activate deepspeed; ./app -s deepspeed", LAUNCHER_UNSEEN },
        { "module load deepspeed; which mpirun torchrun; ./train", LAUNCHER_UNSEEN },
        { "accelerate env; ./launch", LAUNCHER_UNSEEN },
        { "", LAUNCHER_UNSEEN },
    };

    (void)state;
    for (size_t i = 0; i < sizeof(rows) / sizeof(rows[0]); i++)
        if (examine(rows[i].script).launcher != rows[i].launcher)
            fail_msg("%s", rows[i].script);
}

static void torchruns_options_say_how_many_nodes_it_wants(void **state)
{
    const struct {
        const char *script;
        int nodes;
    } rows[] = {
        { "torchrun --nproc_per_node 4 train.py --nnodes 1 --standalone", NNODES_UNSAID },
        { "torchrun -m train --nnodes=1", NNODES_UNSAID },
        { "torchrun $HOME/train", NNODES_UNSAID },
        { "torchrun --nnode='1' train.py", 1 },
        { "torchrun --master_addr $(scontrol show hostnames | head -1) --nnodes 2:8 x.py", 8 },
        { "torchrun --rdzv_backend c10d --rdzv-endpoint localhost:0 train.py", 1 },
        { "torchrun --nnodes ${SLURM_JOB_NUM_NODES} train.py", 6 },
        { "torchrun --nnodes=$TWO $SCRIPT --nnodes=1", 2 },
        { "torchrun $NOTHING --nproc-per-node=4 \"$SCRIPT\"", NNODES_UNSAID },
        { "torchrun $ALONE train.py", 1 },
        { "TWO=3; torchrun --nnodes=$TWO train.py", NNODES_OWN },
        { "torchrun --nnodes=$WORLD_SIZE train.py", NNODES_OF_STEP },
        { "torchrun --nnodes=$NODES train.py", NNODES_OWN },
        { "torchrun $OPTIONS train.py", NNODES_OWN },
        { "torchrun --nnodes=1 --standalone train.py", NNODES_OWN },
        { "torchrun --nnodes=1 prepare.py; torchrun --nnodes=2 train.py", NNODES_OWN },
    };

    (void)state;
    for (size_t i = 0; i < sizeof(rows) / sizeof(rows[0]); i++)
        if (examine(rows[i].script).torchrun_nodes != rows[i].nodes)
            fail_msg("%s", rows[i].script);
}

static void only_a_narrowing_that_reaches_the_program_counts(void **state)
{
    const struct {
        const char *script;
        int gpus_left;
    } rows[] = {
        { "CUDA_VISIBLE_DEVICES=$SLURM_LOCALID python x.py 2>&1 | tee", 1 },
        { "export HIP_VISIBLE_DEVICES=$((SLURM_PROCID % 4)); python x.py", 1 },
        { "env ROCR_VISIBLE_DEVICES=3 ./app", 1 },
        { "CUDA_VISIBLE_DEVICES=4,5,6 python x.py", 3 },
        { "CUDA_VISIBLE_DEVICES=0 python prepare.py; python x.py", 0 },
        { "CUDA_VISIBLE_DEVICES=$LOCAL_RANK python x.py", 0 },
    };

    (void)state;
    for (size_t i = 0; i < sizeof(rows) / sizeof(rows[0]); i++)
        if (examine(rows[i].script).gpus_left != rows[i].gpus_left)
            fail_msg("%s", rows[i].script);
}

static void a_command_that_expands_a_rank_variable_needs_it(void **state)
{
    (void)state;
    assert_true(examine("accelerate launch --main_process_ip=${MASTER_ADDR} x.py").names_ranks);
    assert_false(examine("RANK=$SLURM_PROCID ./app $GCOLL_RANK $").names_ranks);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(launchers_are_told_from_names_that_look_like_them),
        cmocka_unit_test(torchruns_options_say_how_many_nodes_it_wants),
        cmocka_unit_test(only_a_narrowing_that_reaches_the_program_counts),
        cmocka_unit_test(a_command_that_expands_a_rank_variable_needs_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
