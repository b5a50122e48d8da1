/* Heat spreads over a periodic grid that is cut into one tile per rank. Each step trades the tiles'
 * edges while it updates their insides.
 *
 *   srun --gcoll-mesh='y=2,x=*' -n 6 ./halo */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <gcoll.h>

enum {
    TILE = 48,
    STEPS = 100,
    SIDES = 4
};

/* Along an axis of size 2 both neighbours are one rank, and of size 1 oneself. So a message's tag
 * is the side that it leaves by. */
enum side {
    NORTH,
    SOUTH,
    WEST,
    EAST
};

static const double pi = 3.14159265358979323846, diffusion = 0.2;
static double grids[2][TILE + 2][TILE + 2], leaving[SIDES][TILE], arriving[SIDES][TILE];

static void require(int result)
{
    if (result != GCOLL_OK) {
        fprintf(stderr, "%s\n", gcoll_last_error());
        exit(EXIT_FAILURE);
    }
}

/* The ith cell along a side, `depth` 0 being the halo and 1 the tile's own edge. */
static double *side_cell(double grid[][TILE + 2], enum side side, int depth, int i)
{
    int line = side == NORTH || side == WEST ? depth : TILE + 1 - depth;

    return side <= SOUTH ? &grid[line][i + 1] : &grid[i + 1][line];
}

static void exchange_prepare(gcoll_comm *y, gcoll_comm *x, gcoll_request *requests[2 * SIDES])
{
    for (int side = 0; side < SIDES; side++) {
        gcoll_comm *axis = side <= SOUTH ? y : x;
        int size = gcoll_size(axis), opposite = side ^ 1;
        int neighbour = (gcoll_rank(axis) + (side % 2 ? 1 : size - 1)) % size;

        require(gcoll_recv(axis, arriving[side], TILE, GCOLL_FLOAT64, neighbour, opposite,
                           &requests[side]));
        require(gcoll_send(axis, leaving[side], TILE, GCOLL_FLOAT64, neighbour, side,
                           &requests[SIDES + side]));
    }
}

static void cells_update(double old[][TILE + 2], double new[][TILE + 2], int on_edge)
{
    for (int r = 1; r <= TILE; r++)
        for (int c = 1; c <= TILE; c++)
            if ((r == 1 || r == TILE || c == 1 || c == TILE) == on_edge)
                new[r][c] = old[r][c] + diffusion *(old[r - 1][c] + old[r + 1][c] + old[r][c - 1] +
                                                    old[r][c + 1] - 4 * old[r][c]);
}

static void step(double old[][TILE + 2], double new[][TILE + 2], gcoll_request *requests[2 * SIDES])
{
    for (int side = 0; side < SIDES; side++)
        for (int i = 0; i < TILE; i++)
            leaving[side][i] = *side_cell(old, side, 1, i);
    require(gcoll_start_all(requests, 2 * SIDES));
    cells_update(old, new, 0);
    require(gcoll_wait_all(requests, 2 * SIDES));
    for (int side = 0; side < SIDES; side++)
        for (int i = 0; i < TILE; i++)
            *side_cell(old, side, 0, i) = arriving[side][i];
    cells_update(old, new, 1);
}

static double angle(gcoll_comm *axis, int cell)
{
    return 2 * pi * cell / (gcoll_size(axis) * TILE);
}

/* One wave across the whole grid keeps its shape and only fades, so the answer is known. */
static double wave(gcoll_comm *y, gcoll_comm *x, int r, int c, int steps)
{
    double fading = 1 + diffusion * (2 * cos(angle(y, 1)) + 2 * cos(angle(x, 1)) - 4);

    return pow(fading, steps) *
           sin(angle(y, gcoll_rank(y) * TILE + r) + angle(x, gcoll_rank(x) * TILE + c));
}

int main(void)
{
    gcoll_request *requests[2 * SIDES];
    gcoll_comm *world, *y, *x;
    double error = 0;

    require(gcoll_comm_get("world", &world));
    require(gcoll_comm_get("y", &y));
    require(gcoll_comm_get("x", &x));
    exchange_prepare(y, x, requests);
    for (int r = 1; r <= TILE; r++)
        for (int c = 1; c <= TILE; c++)
            grids[0][r][c] = wave(y, x, r, c, 0);
    for (int i = 0; i < STEPS; i++)
        step(grids[i % 2], grids[(i + 1) % 2], requests);
    for (int r = 1; r <= TILE; r++)
        for (int c = 1; c <= TILE; c++)
            error = fmax(error, fabs(grids[STEPS % 2][r][c] - wave(y, x, r, c, STEPS)));
    require(gcoll_allreduce(world, &error, &error, 1, GCOLL_FLOAT64, GCOLL_MAX, NULL));
    for (int i = 0; i < 2 * SIDES; i++)
        require(gcoll_request_free(requests[i]));
    if (gcoll_rank(world) == 0)
        printf("%d x %d tiles, %d steps: largest error %.1e\n", gcoll_size(y), gcoll_size(x), STEPS,
               error);
    return error < 1e-12 ? EXIT_SUCCESS : EXIT_FAILURE;
}
