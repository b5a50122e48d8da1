/* The journal that a rank leaves to its agent. The input is the start of its one chunk. */
#include <sys/mman.h>
#include <unistd.h>

#include "launch/agent/ranks/journal.h"
#include "launch/agent/ranks/link.h"
#include "proto/journal.h"
#include "tests/fuzz/fuzz.h"

static const char *chunk_end;
static size_t owed;

void fuzz_seeds(void)
{
    seed_append(&(struct journal_entry){ 32, 12, 1, 0 }, sizeof(struct journal_entry));
    seed_append("still on its way", 16);
    seed_append(&(struct journal_entry){ JOURNAL_CHUNK_BYTES - 32, JOURNAL_CHUNK_BYTES - 48, 2, 1 },
                sizeof(struct journal_entry));
    seed_end();
}

/* ASan does not guard a mapping, so the end is checked here. */
void link_owe(struct task *task, uint32_t rank, uint32_t rail, const void *data, size_t size)
{
    (void)task;
    (void)rank;
    (void)rail;
    if (!chunk_end) /* The input is shorter than a page. */
        chunk_end = (const char *)data - (uintptr_t)data % 4096 + JOURNAL_CHUNK_BYTES;
    assert(size <= JOURNAL_CHUNK_BYTES && (const char *)data + size <= chunk_end);
    owed += size;
}

bool fuzz_input(void *data, size_t size)
{
    struct task task = { .journal_fd = memfd_create("journal", 0) };

    if (write(task.journal_fd, data, size < 4000 ? size : 4000) < 0 ||
        ftruncate(task.journal_fd, JOURNAL_CHUNK_BYTES) < 0)
        abort();
    chunk_end = NULL;
    owed = 0;
    journal_settle(&task);
    assert(owed < JOURNAL_CHUNK_BYTES);
    return owed > 0;
}
