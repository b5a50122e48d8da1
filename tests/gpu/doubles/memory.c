#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/gpu/doubles/gpu.h"

struct allocation {
    struct allocation *next;
    char *address, *backing;
    size_t bytes;
    enum double_kind kind;
    int ordinal, fd;
};

struct handle {
    int pid, fd;
    size_t bytes;
    char host[48];
};

_Thread_local int double_current = -1;

static struct allocation *_Atomic allocations;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void double_refuse(const char *condition, const char *function)
{
    fprintf(stderr, "double: misuse in %s: %s does not hold\n", function, condition);
    _exit(99);
}

bool double_fails(const char *function)
{
    const char *wish = getenv("DOUBLE_FAIL"), *rank = getenv("GCOLL_RANK");
    char own[128];

    snprintf(own, sizeof(own), "%s:%s", function, rank ? rank : "");
    return wish && (!strcmp(wish, function) || !strcmp(wish, own));
}

void double_trace(const char *function)
{
    static const char *told[64];
    int i = 0;

    pthread_mutex_lock(&lock);
    while (told[i] && strcmp(told[i], function) != 0)
        i++;
    if (!told[i] && getenv("DOUBLE_TRACE"))
        fprintf(stderr, "double: used %s\n", function);
    told[i] = function;
    pthread_mutex_unlock(&lock);
}

int double_count(void)
{
    const char *text = getenv("DOUBLE_GPUS");

    return text ? (int)strtol(text, NULL, 10) : 1;
}

void double_pci(char *text, int bytes, int ordinal)
{
    DEMAND(ordinal >= 0 && ordinal < double_count());
    snprintf(text, bytes, "0000:%02x:00.0", 0xc1 + ordinal);
}

static struct allocation *allocation_add(int fd, size_t bytes, enum double_kind kind)
{
    struct allocation *made = malloc(sizeof(*made));
    char *backing = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    char *address = kind == DOUBLE_DEVICE
                        ? mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                        : backing;

    DEMAND(double_current >= 0);
    DEMAND(made && backing != MAP_FAILED && address != MAP_FAILED);
    pthread_mutex_lock(&lock);
    *made = (struct allocation){ allocations, address, backing, bytes, kind, double_current, fd };
    allocations = made;
    pthread_mutex_unlock(&lock);
    return made;
}

void *double_allocate(size_t bytes, enum double_kind kind)
{
    int fd = memfd_create("double", MFD_CLOEXEC);

    DEMAND(bytes > 0 && ftruncate(fd, (off_t)bytes) == 0);
    const struct allocation *made = allocation_add(fd, bytes, kind);

    memset(made->backing, 0xa5, bytes < 4096 ? bytes : 4096);
    return made->address;
}

static const struct allocation *allocation_at(const void *pointer)
{
    const struct allocation *each = allocations;

    while (each && (uintptr_t)pointer - (uintptr_t)each->address >= each->bytes)
        each = each->next;
    return each;
}

enum double_kind double_locate(const void *pointer, int *ordinal)
{
    const struct allocation *found = allocation_at(pointer);

    *ordinal = found ? found->ordinal : -2;
    return found ? found->kind : DOUBLE_UNKNOWN;
}

char *double_reach(const void *pointer, size_t bytes)
{
    const struct allocation *known_to_the_gpu = allocation_at(pointer);

    DEMAND(known_to_the_gpu);
    size_t offset = (const char *)pointer - known_to_the_gpu->address;

    DEMAND(bytes <= known_to_the_gpu->bytes - offset);
    DEMAND(known_to_the_gpu->kind != DOUBLE_DEVICE || known_to_the_gpu->ordinal == double_current);
    return known_to_the_gpu->backing + offset;
}

void double_share(void *memory, char *handle)
{
    const struct allocation *found = allocation_at(memory);

    DEMAND(found && found->kind == DOUBLE_DEVICE && found->address == memory);
    struct handle own = { getpid(), found->fd, found->bytes, "" };

    gethostname(own.host, sizeof(own.host) - 1);
    memcpy(handle, &own, sizeof(own));
}

void *double_borrow(const char *handle)
{
    struct handle theirs;
    char path[64], host[sizeof(theirs.host)] = "";

    memcpy(&theirs, handle, sizeof(theirs));
    gethostname(host, sizeof(host) - 1);
    DEMAND(theirs.pid != getpid() && !strcmp(theirs.host, host));
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", theirs.pid, theirs.fd);
    int fd = open(path, O_RDWR | O_CLOEXEC);

    if (fd < 0)
        return NULL;
    double_trace("IPC");
    return allocation_add(fd, theirs.bytes, DOUBLE_DEVICE)->address;
}
