#include "tests/sim/world.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/bits.h"

void *sim_allocate(size_t count, size_t width)
{
    void *memory = calloc(count ? count : 1, width);

    if (!memory)
        abort();
    return memory;
}

void world_complain(struct world *world, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (!world->result.problem[0])
        vsnprintf(world->result.problem, sizeof(world->result.problem), format, arguments);
    va_end(arguments);
}

/* Nodes are numbered by their lowest rank, as the library does. */
static void layout_make(const struct sim_case *c, struct layout *layout)
{
    int *storage = sim_allocate(c->size, sizeof(int));
    int nodes = divide_up(c->size, c->per_node), seen = 0;

    for (int rank = 0; rank < c->size; rank++) {
        int random = (int)(id_derive(c->seed, rank) % nodes);
        const int by_layout[] = { 0, rank / c->per_node, rank % nodes, int_min(random, seen) };

        storage[rank] = by_layout[c->layout];
        seen += storage[rank] == seen;
    }
    if (!layout_init(layout, c->size, 0, storage))
        abort();
    if (c->pair_budget)
        layout_set_budget(layout, c->pair_budget);
    free(storage);
}

const struct algorithm *sim_choice(const struct sim_case *c, size_t bytes)
{
    struct layout layout;

    layout_make(c, &layout);
    struct shape shape = { &layout, c->collective, .count = bytes, .element_bytes = 1 };
    const struct algorithm *algorithm =
        choice_make(&shape, &(struct selection){ .rails = 1, .node_ranks = layout.max_local })
            .algorithm;

    layout_free(&layout);
    return algorithm;
}

static bool is_uneven(const struct sim_case *c)
{
    return c->collective == COLLECTIVE_ALLGATHERV || c->collective == COLLECTIVE_ALLTOALLV;
}

static size_t block_count(const struct sim_case *c, uint64_t from, uint64_t to)
{
    uint64_t pair = c->collective == COLLECTIVE_ALLGATHERV ? from
                    : c->in_place                          ? from * to + from + to
                                                           : from << 32 | to;

    return is_uneven(c) ? id_derive(c->seed, pair) % (c->count + 1) : c->count;
}

static uint64_t token_of(const struct sim_case *c, int rank, int block, size_t index)
{
    return id_derive(c->seed, ((uint64_t)rank << 21 | block) << 22 | index) | 1;
}

static bool input_has_blocks(enum collective collective)
{
    return collective == COLLECTIVE_REDUCE_SCATTER || collective == COLLECTIVE_SCATTER ||
           collective_family(collective) == COLLECTIVE_ALLTOALL;
}

static bool output_has_blocks(enum collective collective)
{
    return collective >= COLLECTIVE_ALLGATHER && collective != COLLECTIVE_SCATTER;
}

static void arrays_make(struct sim_rank *self, int rank)
{
    const struct sim_case *c = self->world->c;
    size_t size = c->size, *arrays = self->arrays = sim_allocate(4 * size, sizeof(size_t));

    self->shape.count = 0;
    for (size_t peer = 0; peer < size; peer++) {
        arrays[peer] = block_count(c, peer, rank);
        arrays[2 * size + peer] = block_count(c, rank, peer);
        arrays[size + peer] = arrays[3 * size + peer] = (size - 1 - peer) * c->count;
        for (int i = 0; i < 4; i += 2)
            if (arrays[i * size + peer] > self->shape.count)
                self->shape.count = arrays[i * size + peer];
    }
    self->shape.out = (struct blocks){ arrays, arrays + size };
    if (c->collective == COLLECTIVE_ALLTOALLV)
        self->shape.in = (struct blocks){ arrays + 2 * size, arrays + 3 * size };
}

/* Where the whole of a block lies. */
static struct span whole_block(const struct sim_rank *self, enum buffer buffer, int block)
{
    enum collective collective = self->shape.collective;
    struct segment all = { .count = self->shape.count };

    if (buffer == BUFFER_IN ? input_has_blocks(collective) : output_has_blocks(collective))
        return block_span(&self->shape, &all, buffer, block);
    return collective <= COLLECTIVE_ALLREDUCE ? vector_span(&all, buffer)
                                              : own_block_span(&self->shape, &all, buffer);
}

static void buffers_make(struct sim_rank *self, int rank)
{
    const struct sim_case *c = self->world->c;
    size_t *lengths = self->lengths, all = c->count * c->size;
    bool is_root = rank == c->root;

    lengths[BUFFER_IN] = input_has_blocks(c->collective) ? all : c->count;
    lengths[BUFFER_OUT] = output_has_blocks(c->collective) ? all : c->count;
    lengths[BUFFER_SCRATCH] = self->choice.scratch;
    if (!is_root && (c->collective == COLLECTIVE_SCATTER || c->collective == COLLECTIVE_BROADCAST))
        lengths[BUFFER_IN] = 0;
    if (!is_root && (c->collective == COLLECTIVE_GATHER || c->collective == COLLECTIVE_REDUCE))
        lengths[BUFFER_OUT] = 0;
    int blocks = !lengths[BUFFER_IN] ? 0 : input_has_blocks(c->collective) ? c->size : 1;

    self->shape.in_place = (c->in_place || c->collective == COLLECTIVE_BROADCAST) &&
                           lengths[BUFFER_IN] && lengths[BUFFER_OUT];
    if (self->shape.in_place)
        lengths[BUFFER_IN] = lengths[BUFFER_OUT] =
            lengths[lengths[BUFFER_OUT] > lengths[BUFFER_IN]];
    for (int i = 0; i < 3; i++)
        self->buffers[i] = i == BUFFER_OUT && self->shape.in_place
                               ? self->buffers[BUFFER_IN]
                               : sim_allocate(lengths[i], sizeof(struct token));
    for (int block = 0; block < blocks; block++) {
        struct span span = whole_block(self, BUFFER_IN, block);

        for (size_t i = 0; i < span.count; i++)
            self->buffers[BUFFER_IN][span.offset + i] =
                (struct token){ token_of(c, rank, block, i), rank + 1, 0 };
    }
}

/* Sockets, NUMA nodes and caches of random sizes, dealt to the members in blocks or in turn. */
static struct hierarchy *hierarchy_for(const struct sim_case *c, const struct layout *layout)
{
    uint64_t dice = id_derive(c->seed, layout->networked ? layout->node : 0);
    int size = group_host(layout, 0).size, per_cache = 1 + (int)(dice >> 8 & 15);
    int per_numa = 1 + (int)(dice >> 16 & 3), per_socket = 1 + (int)(dice >> 24 & 3);
    struct locality *localities = sim_allocate(size, sizeof(*localities));

    for (int i = 0; i < size; i++) {
        int cache = dice & 4 ? i / per_cache : i % per_cache;

        localities[i] = (struct locality){ cache / per_numa / per_socket, cache / per_numa, cache };
    }
    struct hierarchy *hierarchy = hierarchy_make(dice & 3 ? localities : NULL, size);

    free(localities);
    if (!hierarchy)
        abort();
    return hierarchy;
}

void world_create(struct world *world, const struct sim_case *c)
{
    *world = (struct world){ .c = c,
                             .ranks = sim_allocate(c->size, sizeof(struct sim_rank)),
                             .ready = sim_allocate(c->size, sizeof(int)) };
    layout_make(c, &world->layout);
    world->hierarchies = sim_allocate(c->size, sizeof(void *));
    for (int rank = 0; rank < c->size; rank++) {
        struct sim_rank *self = &world->ranks[rank];

        self->world = world;
        self->layout = world->layout;
        layout_set_rank(&self->layout, rank);
        struct hierarchy **hierarchy =
            &world->hierarchies[self->layout.networked ? self->layout.node : 0];

        if (!*hierarchy)
            *hierarchy = hierarchy_for(c, &self->layout);
        self->layout.hierarchy = *hierarchy;
        self->shape =
            (struct shape){ &self->layout,
                            c->collective,
                            c->root,
                            c->count,
                            .element_bytes = c->element_bytes,
                            .partial_bytes =
                                c->accumulates && c->size > 1 ? 2 * c->element_bytes : 0 };
        if (is_uneven(c))
            arrays_make(self, rank);
        self->choice =
            choice_cut(&self->shape, c->algorithm, c->segment_count, c->segment_count, 1);
        if (c->collective == COLLECTIVE_ALLTOALLV && c->algorithm->bundles) {
            self->choice.voted_count = c->segment_count;
            choice_extend_head(&self->choice, &self->shape, c->head_end);
        }
        buffers_make(self, rank);
    }
}

static uint64_t expected_sum(const struct sim_case *c, int rank, int block, size_t index)
{
    int wanted = input_has_blocks(c->collective) ? rank : 0;
    uint64_t sum = 0;

    if (c->collective == COLLECTIVE_BROADCAST || c->collective == COLLECTIVE_SCATTER)
        return token_of(c, c->root, wanted, index);
    if (output_has_blocks(c->collective))
        return token_of(c, block, wanted, index);
    for (int source = 0; source < c->size; source++)
        sum += token_of(c, source, wanted, index);
    return sum;
}

void world_check(struct world *world)
{
    const struct sim_case *c = world->c;

    for (int rank = 0; rank < c->size; rank++) {
        const struct sim_rank *self = &world->ranks[rank];
        int blocks = !self->lengths[BUFFER_OUT]         ? 0
                     : output_has_blocks(c->collective) ? c->size
                                                        : 1;

        for (int block = 0; block < blocks; block++) {
            struct span span = whole_block(self, BUFFER_OUT, block);

            for (size_t i = 0; i < span.count; i++) {
                struct token got = self->buffers[BUFFER_OUT][span.offset + i];
                struct token first =
                    world->ranks[0]
                        .buffers[BUFFER_OUT][c->collective == COLLECTIVE_ALLREDUCE ? i : 0];

                if (c->collective == COLLECTIVE_ALLREDUCE && rank > 0
                        ? got.sum != first.sum || got.order != first.order
                        : got.sum != expected_sum(c, rank, block, i))
                    world_complain(world, "rank %d is wrong at element %zu of block %d", rank, i,
                                   block);
                world->result.roundings = got.roundings > world->result.roundings
                                              ? got.roundings
                                              : world->result.roundings;
            }
        }
    }
}

void world_destroy(struct world *world)
{
    for (int rank = 0; rank < world->c->size; rank++) {
        struct sim_rank *self = &world->ranks[rank];

        for (int i = 0; i < self->op_count; i++)
            free(self->ops[i].data);
        for (int i = 0; i < 3; i++)
            if (i != BUFFER_OUT || !self->shape.in_place)
                free(self->buffers[i]);
        free(self->ops);
        free(self->arrays);
        free(world->hierarchies[rank]);
    }
    free(world->hierarchies);
    free(world->ranks);
    layout_free(&world->layout);
    free(world->ready);
}
