/* Transposes a matrix whose rows are spread over the ranks, as a parallel FFT does. Its sides need
 * not be multiples of the number of ranks.
 *
 *   srun --gcoll -n 6 ./transpose */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <gcoll.h>

enum {
    ROWS = 1000,
    COLUMNS = 701
};

static void require(int result)
{
    if (result != GCOLL_OK) {
        fprintf(stderr, "%s\n", gcoll_last_error());
        exit(EXIT_FAILURE);
    }
}

static void *allocate(size_t count, size_t width)
{
    void *memory = calloc(count + 1, width);

    if (!memory)
        abort();
    return memory;
}

struct share {
    size_t first, count;
};

static struct share share_of(size_t total, gcoll_comm *comm, int rank)
{
    size_t first = total * rank / gcoll_size(comm);

    return (struct share){ first, total * (rank + 1) / gcoll_size(comm) - first };
}

/* `mine` has this rank's rows, and `result` gets its rows of the transpose. */
static void transpose(gcoll_comm *comm, const double *mine, double *result)
{
    size_t size = gcoll_size(comm);
    struct share rows = share_of(ROWS, comm, gcoll_rank(comm));
    struct share columns = share_of(COLUMNS, comm, gcoll_rank(comm));
    double *leaving = allocate(rows.count * COLUMNS, sizeof(double));
    double *arriving = allocate(ROWS * columns.count, sizeof(double));
    size_t *in_counts = allocate(4 * size, sizeof(size_t)), *in_offsets = in_counts + size;
    size_t *out_counts = in_offsets + size, *out_offsets = out_counts + size;

    for (size_t peer = 0; peer < size; peer++) {
        struct share their_columns = share_of(COLUMNS, comm, (int)peer);
        struct share their_rows = share_of(ROWS, comm, (int)peer);

        in_counts[peer] = rows.count * their_columns.count;
        in_offsets[peer] = rows.count * their_columns.first;
        out_counts[peer] = their_rows.count * columns.count;
        out_offsets[peer] = their_rows.first * columns.count;
        for (size_t r = 0; r < rows.count; r++)
            for (size_t c = 0; c < their_columns.count; c++)
                leaving[in_offsets[peer] + r * their_columns.count + c] =
                    mine[r * COLUMNS + their_columns.first + c];
    }
    require(gcoll_alltoallv(comm, leaving, in_counts, in_offsets, arriving, out_counts, out_offsets,
                            GCOLL_FLOAT64, NULL));
    for (size_t r = 0; r < ROWS; r++)
        for (size_t c = 0; c < columns.count; c++)
            result[c * ROWS + r] = arriving[r * columns.count + c];
    free(in_counts);
    free(arriving);
    free(leaving);
}

int main(void)
{
    gcoll_comm *world;
    int64_t wrong = 0;

    require(gcoll_comm_get("world", &world));
    struct share rows = share_of(ROWS, world, gcoll_rank(world));
    struct share columns = share_of(COLUMNS, world, gcoll_rank(world));
    double *mine = allocate(rows.count * COLUMNS, sizeof(double));
    double *result = allocate(columns.count * ROWS, sizeof(double));

    for (size_t i = 0; i < rows.count * COLUMNS; i++)
        mine[i] = (double)(rows.first * COLUMNS + i);
    transpose(world, mine, result);
    for (size_t c = 0; c < columns.count; c++)
        for (size_t r = 0; r < ROWS; r++)
            wrong += result[c * ROWS + r] != (double)(r * COLUMNS + columns.first + c);
    require(gcoll_allreduce(world, &wrong, &wrong, 1, GCOLL_INT64, GCOLL_SUM, NULL));
    if (gcoll_rank(world) == 0)
        printf("%d x %d over %d ranks: %ld wrong\n", ROWS, COLUMNS, gcoll_size(world), (long)wrong);
    free(result);
    free(mine);
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
