/* The right answers, worked out from what every rank is known to contribute. */
#include "exercise.h"

void oracle_start(void)
{
}

void oracle_stop(void)
{
}

bool oracle_knows(gcoll_type type, gcoll_op op)
{
    return type <= GCOLL_FLOAT64 && op <= GCOLL_BXOR;
}

static double reduced(const struct trial *trial, int block, size_t index)
{
    long result = (long)trial_value(trial, 0, block, index);

    for (int rank = 1; rank < trial->size; rank++) {
        long value = (long)trial_value(trial, rank, block, index);
        long outcomes[] = { result + value,
                            result * value,
                            value < result ? value : result,
                            value > result ? value : result,
                            result + value,
                            result & value,
                            result | value,
                            result ^ value };

        result = outcomes[trial->op];
    }
    return trial->op == GCOLL_AVG ? (double)result / trial->size : (double)result;
}

static double element(const struct trial *trial, int block, size_t index)
{
    switch (trial->kind) {
    case BROADCAST:
        return trial_value(trial, trial->root, 0, index);
    case REDUCE:
    case ALLREDUCE:
        return reduced(trial, 0, index);
    case REDUCE_SCATTER:
        return reduced(trial, trial->rank, index);
    case SCATTER:
        return trial_value(trial, trial->root, trial->rank, index);
    case ALLTOALL:
    case ALLTOALLV:
        return trial_value(trial, block, trial->rank, index);
    default:
        return trial_value(trial, block, 0, index);
    }
}

void oracle_fill(const struct trial *trial)
{
    int blocks = trial->kind <= REDUCE_SCATTER || trial->kind == SCATTER ? 1 : trial->size;

    for (int block = 0; trial->out_elements && block < blocks; block++) {
        size_t offset = trial->out_offsets ? trial->out_offsets[block] : block * trial->count;
        size_t count = trial->out_counts ? trial->out_counts[block] : trial->count;

        for (size_t i = 0; i < count; i++)
            trial_store(trial, trial->expected, offset + i, element(trial, block, i));
    }
}
