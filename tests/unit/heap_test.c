/* The heap of gcoll_alloc(): two ranks' views of one file, against a model of its pages. */
#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "proto/heap.h"
#include "tests/engine/dice.h"

enum {
    OWNER = 1,
    PAGES = 128,
    BLOCKS = 48,
    SEEDS = 20,
    STEPS = 400,
};

struct block {
    char *start;
    size_t bytes;
    uint64_t offset;
};

/* A heap has no destructor, so each test has its own, where a leak checker finds them. */
struct node {
    struct heap owner, peer;
    bool taken[PAGES];
};

static size_t page;

static void node_open(struct node *node, size_t heap_bytes)
{
    int fd = memfd_create("heap", MFD_ALLOW_SEALING);

    assert_int_equal(ftruncate(fd, (off_t)(2 * heap_bytes)), 0);
    assert_int_equal(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW), 0);
    assert_true(heap_open(&node->owner, fd, 2, OWNER));
    assert_true(heap_open(&node->peer, fd, 2, !OWNER));
}

static bool holds_only(const char *start, size_t bytes, char value)
{
    return bytes == 0 || (start[0] == value && memcmp(start, start + 1, bytes - 1) == 0);
}

static char *allocated(struct heap *heap, size_t bytes)
{
    void *start = NULL;

    assert_true(heap_allocate(heap, bytes, &start));
    return start;
}

static uint64_t offset_of(const struct heap *heap, const char *start)
{
    uint64_t offset = 0;

    assert_true(heap_locate(heap, start, 0, &offset));
    return offset;
}

static size_t page_count(size_t bytes)
{
    return bytes ? (bytes + page - 1) / page : 1;
}

/* Or -1. */
static int first_fit(const struct node *node, size_t pages)
{
    for (size_t at = 0, run = 0; at < PAGES; at++)
        if ((run = node->taken[at] ? 0 : run + 1) == pages)
            return (int)(at + 1 - pages);
    return -1;
}

static void block_take(struct node *node, struct block *block, size_t bytes, char mark)
{
    int first = first_fit(node, page_count(bytes));
    void *start = NULL;
    uint64_t offset;

    if (first < 0) {
        assert_false(heap_allocate(&node->owner, bytes, &start));
        assert_int_equal(errno, ENOMEM);
        assert_null(start);
        return;
    }
    *block = (struct block){ allocated(&node->owner, bytes), bytes, first * page };
    assert_int_equal(offset_of(&node->owner, block->start), block->offset);
    assert_true(heap_locate(&node->owner, block->start + bytes / 2, bytes - bytes / 2, &offset));
    assert_int_equal(offset, block->offset + bytes / 2);
    assert_false(heap_locate(&node->owner, block->start, bytes + 1, &offset));
    assert_true(holds_only(block->start, bytes, 0));
    memset(block->start, mark, bytes);
    memset(node->taken + first, true, page_count(bytes));
}

static void block_give(struct node *node, struct block *block, char mark)
{
    struct allocation *allocation = heap_find(&node->owner, block->start + block->bytes / 2);

    assert_ptr_equal(allocation->start, block->start);
    assert_true(
        holds_only(heap_reach(&node->peer, OWNER, block->offset, block->bytes + !block->bytes),
                   block->bytes, mark));
    heap_free(&node->owner, allocation);
    assert_null(heap_find(&node->owner, block->start));
    memset(node->taken + block->offset / page, false, page_count(block->bytes));
    block->start = NULL;
}

static void random_use_follows_the_model(void **state)
{
    static struct node node;
    struct block blocks[BLOCKS] = { 0 };
    struct stat status;

    (void)state;
    node_open(&node, PAGES * page);
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        uint64_t dice = seed;

        for (int step = 0; step < STEPS; step++) {
            int i = dice_below(&dice, BLOCKS);
            size_t bytes = dice_magnitude(&dice, 5) * page;

            if (blocks[i].start)
                block_give(&node, &blocks[i], (char)(i + 1));
            else
                block_take(&node, &blocks[i], bytes + dice_below(&dice, 3), (char)(i + 1));
        }
        for (int i = 0; i < BLOCKS; i++)
            if (blocks[i].start)
                block_give(&node, &blocks[i], (char)(i + 1));
        assert_int_equal(fstat(node.owner.fd, &status), 0);
        assert_int_equal(status.st_blocks, 0);
    }
}

static void nothing_reaches_beyond_a_heap(void **state)
{
    static struct node node;
    void *start;

    (void)state;
    assert_null(heap_find(&node.owner, &node));
    node_open(&node, PAGES * page);
    assert_false(heap_allocate(&node.owner, SIZE_MAX, &start));
    assert_false(heap_allocate(&node.owner, PAGES * page + 1, &start));
    memset(allocated(&node.peer, PAGES * page), 1, PAGES * page);
    assert_false(heap_allocate(&node.peer, 0, &start));
    assert_true(holds_only(allocated(&node.owner, PAGES * page), PAGES * page, 0));
    assert_null(heap_reach(&node.peer, OWNER, PAGES * page, 1));
}

static void an_earlier_window_outlasts_a_longer_one(void **state)
{
    static struct node node;
    size_t bytes = 100 << 20;

    (void)state;
    node_open(&node, bytes);
    char *start = allocated(&node.owner, bytes), *first = heap_reach(&node.peer, OWNER, 0, 1);
    char *last = heap_reach(&node.peer, OWNER, bytes - 1, 1);

    start[0] = 1;
    start[bytes - 1] = 2;
    assert_int_equal(*first, 1);
    assert_int_equal(*last, 2);
}

static void a_peers_stores_miss_what_was_detached(void **state)
{
    static struct node node;
    size_t bytes = 2 * page + 5;
    uint64_t offset;

    (void)state;
    node_open(&node, PAGES * page);
    char *start = allocated(&node.owner, bytes), *seen = heap_reach(&node.peer, OWNER, 0, bytes);

    assert_true(heap_owns_pages(&node.owner, start, page));
    assert_true(heap_owns_pages(&node.owner, start + page, page + 5));
    assert_false(heap_owns_pages(&node.owner, start, page + 5));
    assert_false(heap_owns_pages(&node.owner, start + 5, page));
    memset(start, 1, bytes);
    assert_true(heap_detach(&node.owner, start + page, page + 5));
    memset(seen + page, 2, page + 5);
    assert_true(holds_only(start, bytes, 1));
    assert_false(heap_locate(&node.owner, start, 1, &offset));
    heap_free(&node.owner, heap_find(&node.owner, start));
    assert_int_equal(offset_of(&node.owner, allocated(&node.owner, 1)), 3 * page);
}

static void a_file_under_the_heaps_number_is_left_alone(void **state)
{
    static struct node node;
    int other = memfd_create("other", 0);
    char kept = 0;
    void *more;

    (void)state;
    node_open(&node, PAGES * page);
    char *start = allocated(&node.owner, 1);

    assert_int_equal(pwrite(other, "x", 1, (off_t)(PAGES * page)), 1);
    assert_int_equal(dup2(other, node.owner.fd), node.owner.fd);
    assert_false(heap_allocate(&node.owner, 1, &more));
    assert_int_equal(errno, EBADF);
    assert_null(heap_reach(&node.peer, OWNER, 0, 1));
    heap_free(&node.owner, heap_find(&node.owner, start));
    assert_int_equal(pread(other, &kept, 1, (off_t)(PAGES * page)), 1);
    assert_int_equal(kept, 'x');
}

static void the_file_stays_within_the_limit(void **state)
{
    struct rlimit before;

    (void)state;
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 11 * page, before.rlim_max });
    uint64_t bytes = heap_file_bytes(3);

    setrlimit(RLIMIT_FSIZE, &before);
    assert_int_equal(bytes, 9 * page);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_use_follows_the_model),
        cmocka_unit_test(nothing_reaches_beyond_a_heap),
        cmocka_unit_test(an_earlier_window_outlasts_a_longer_one),
        cmocka_unit_test(a_peers_stores_miss_what_was_detached),
        cmocka_unit_test(a_file_under_the_heaps_number_is_left_alone),
        cmocka_unit_test(the_file_stays_within_the_limit),
    };

    page = getpagesize();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
