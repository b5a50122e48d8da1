/* A step's command, as the script of `sh -c` and a last word. */
#include "launch/task/command.h"
#include "tests/fuzz/fuzz.h"

void fuzz_seeds(void)
{
    static const char *const scripts[] = {
        "cd /x && torchrun --nnodes 1:2 --master_addr=$(hostname | cut -d. -f1) \\\n 'train.py'",
        "python -m torch.distributed.run --standalone --rdzv-endpoint localhost:0 -m $X",
        "export CUDA_VISIBLE_DEVICES=$SLURM_LOCALID; accelerate launch --machine_rank ${RANK}",
        "./app",
        NULL,
    };

    seed_texts(scripts);
}

bool fuzz_input(void *data, size_t size)
{
    char *words[] = { "sh", "-c", text_of(data, size), "--nnodes=2" };
    struct command_traits traits =
        command_examine(words, COUNT_OF(words), (char *[]){ "A=--nnodes 3 x", "B=", NULL });

    assert(traits.torchrun_nodes >= NNODES_OWN);
    assert(traits.launcher != LAUNCHER_UNSEEN || traits.torchrun_nodes == NNODES_UNSAID);
    free(words[2]);
    return traits.launcher != LAUNCHER_UNSEEN;
}
