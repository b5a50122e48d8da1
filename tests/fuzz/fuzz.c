#include "tests/fuzz/fuzz.h"

#include <jansson.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char *seed_folder;
static FILE *seed;
static long accepted, refused;

void seed_append(const void *data, size_t size)
{
    static int number;
    char path[4096];

    if (!seed) {
        snprintf(path, sizeof(path), "%s/seed-%d", seed_folder, number++);
        seed = fopen(path, "we");
    }
    assert(seed);
    if (size > 0)
        fwrite(data, 1, size, seed);
}

void seed_append_record(uint8_t kind, const void *data, size_t size)
{
    seed_append((uint8_t[]){ kind, size & 0xff, size >> 8 }, 3);
    seed_append(data, size);
}

void seed_end(void)
{
    fclose(seed);
    seed = NULL;
}

void seed_texts(const char *const *texts)
{
    for (; *texts; texts++) {
        seed_append(*texts, strlen(*texts));
        seed_end();
    }
}

static void *copy_of(const void *data, size_t size)
{
    void *copy = malloc(size); /* NOLINT(clang-analyzer-optin.portability.UnixAPI) */

    assert(copy);
    return size ? memcpy(copy, data, size) : copy;
}

bool records_each(const void *data, size_t size, bool (*visit)(struct record record))
{
    bool any = false;

    for (const uint8_t *at = data, *end = at + size; end - at >= 3;) {
        size_t stated = at[1] | at[2] << 8, left = end - at - 3;
        struct record record = { at[0], stated < left ? stated : left, NULL };

        record.data = copy_of(at + 3, record.size);
        any |= visit(record);
        free(record.data);
        at += 3 + record.size;
    }
    return any;
}

char *text_of(const void *data, size_t size)
{
    char *text = strndup(data, size);

    assert(text);
    return text;
}

const char *file_of(const void *data, size_t size)
{
    static char path[32];
    static int fd;

    if (!path[0])
        snprintf(path, sizeof(path), "/proc/self/fd/%d", fd = memfd_create("input", 0));
    if (pwrite(fd, data, size, 0) != (ssize_t)size || ftruncate(fd, (off_t)size) < 0)
        abort();
    return path;
}

void bytes_touch(const void *data, size_t size)
{
    free(copy_of(data, size));
}

static void outcomes_print(void)
{
    fprintf(stderr, "outcomes: %ld accepted, %ld refused\n", accepted, refused);
}

int LLVMFuzzerInitialize(int *count, char ***arguments)
{
    (void)count;
    (void)arguments;
    json_object_seed(1);
    if ((seed_folder = getenv("GCOLL_FUZZ_SEEDS")))
        fuzz_seeds();
    return atexit(outcomes_print);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    void *copy = copy_of(data, size);

    ++*(fuzz_input(copy, size) ? &accepted : &refused);
    free(copy);
    return 0;
}
