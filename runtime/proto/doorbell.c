/* Opens, rings and clears doorbells. */
#include "proto/doorbell.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/filter.h>
#include <stddef.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/close_failing.h"

static int key_require(int fd, const uint32_t key[2])
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ntohl(key[0]), 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, sizeof(key[0])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ntohl(key[1]), 0, 1),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog filter = { sizeof(steps) / sizeof(steps[0]), steps };

    return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter));
}

int doorbell_open(struct doorbell *doorbell)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    socklen_t length = sizeof(address);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0 || !doorbell)
        return fd;
    /* Binding to no name makes the kernel choose one, of 6 bytes: see unix(7). */
    if (getrandom(doorbell->key, sizeof(doorbell->key), 0) != sizeof(doorbell->key) ||
        key_require(fd, doorbell->key) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof(address.sun_family)) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &length) < 0)
        return close_failing(fd);
    memcpy(doorbell->name, address.sun_path, sizeof(doorbell->name));
    doorbell->name_bytes = length - offsetof(struct sockaddr_un, sun_path);
    return fd;
}

static int key_send(int fd, const struct doorbell *doorbell)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };

    memcpy(address.sun_path, doorbell->name, sizeof(doorbell->name));
    ssize_t sent =
        sendto(fd, doorbell->key, sizeof(doorbell->key), MSG_NOSIGNAL, (struct sockaddr *)&address,
               offsetof(struct sockaddr_un, sun_path) + doorbell->name_bytes);

    /* A name that was given up may since belong to a socket that is connected elsewhere. */
    return sent >= 0 || errno == ECONNREFUSED || errno == EPERM ? 0 : -1;
}

int doorbell_ring(int fd, const struct doorbell *doorbell)
{
    if (doorbell->name_bytes == 0 || key_send(fd, doorbell) == 0)
        return 0;
    /* A ring counts against its sender's buffer until it is taken, and a few hundred fill that. A
     * fresh socket is refused only if the receiver's queue is full. */
    if (errno != EAGAIN || (fd = doorbell_open(NULL)) < 0)
        return -1;
    if (key_send(fd, doorbell) < 0 && errno != EAGAIN)
        return close_failing(fd);
    close(fd);
    return 0;
}

void doorbell_clear(int fd)
{
    char ring;

    while (recv(fd, &ring, sizeof(ring), MSG_DONTWAIT) > 0)
        continue;
}
