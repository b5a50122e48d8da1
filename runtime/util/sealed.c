/* Creates and maps sealed memfds. */
#include "util/sealed.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "util/close_failing.h"

int sealed_create(const char *name, const void *data, size_t size)
{
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    ssize_t written = 0;

    for (size_t done = 0; fd >= 0 && done < size && written >= 0; done += written)
        written = write(fd, (const char *)data + done, size - done);
    if (fd >= 0 &&
        (written < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW) < 0))
        return close_failing(fd);
    return fd;
}

int bytes_seal(const char *name, FILE *stream, struct bytes *bytes)
{
    int fd = fclose(stream) == 0 ? sealed_create(name, bytes->data, bytes->size) : -1;

    free(bytes->data);
    return fd;
}

int sealed_map(int fd, size_t min_size, struct bytes *bytes)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return -1;
    if ((size_t)status.st_size < min_size) {
        errno = EPROTO;
        return -1;
    }
    void *data = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);

    if (data == MAP_FAILED)
        return -1;
    *bytes = (struct bytes){ data, status.st_size };
    return 0;
}

void sealed_unmap(struct bytes *bytes)
{
    if (bytes->data)
        munmap(bytes->data, bytes->size);
    *bytes = (struct bytes){ 0 };
}
