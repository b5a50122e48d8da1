/* Reads an ended program's journal, and queues its undelivered bytes on its links. */
#include "launch/agent/ranks/journal.h"

#include <fcntl.h>
#include <unistd.h>

#include "launch/agent/ranks/link.h"
#include "proto/journal.h"

void journal_keep(struct task *task, int fd)
{
    if (fd >= 0 && !task->journal_fd)
        task->journal_fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

static void chunk_settle(struct task *task, const char *chunk)
{
    for (size_t at = 0; at + sizeof(struct journal_entry) <= JOURNAL_CHUNK_BYTES;) {
        const struct journal_entry *entry = (const void *)(chunk + at);
        size_t room = entry->room, owed = entry->owed;

        if (room < sizeof(*entry) + owed || room > JOURNAL_CHUNK_BYTES - at ||
            room % sizeof(*entry) != 0)
            return;
        if (owed > 0)
            link_owe(task, entry->rank, entry->rail, entry + 1, owed);
        at += room;
    }
}

void journal_settle(struct task *task)
{
    struct bytes journal = { 0 };

    if (task->journal_fd > 0) {
        sealed_map(task->journal_fd, JOURNAL_CHUNK_BYTES, &journal);
        close(task->journal_fd);
    }
    task->journal_fd = 0;
    for (size_t at = 0; at + JOURNAL_CHUNK_BYTES <= journal.size; at += JOURNAL_CHUNK_BYTES)
        chunk_settle(task, (const char *)journal.data + at);
    sealed_unmap(&journal);
}
