/* Queues outgoing records and reassembles incoming ones on a non-blocking socket. */
#include "proto/wire.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

struct wire_chunk {
    STAILQ_ENTRY(wire_chunk) next;
    size_t bytes, written;
    char data[];
};

/* A failure shows when the wire is read. */
static void wire_flush(struct wire *wire)
{
    struct wire_chunk *chunk;

    while ((chunk = STAILQ_FIRST(&wire->output))) {
        ssize_t bytes = send(wire->watch.fd, chunk->data + chunk->written,
                             chunk->bytes - chunk->written, MSG_NOSIGNAL);

        if (bytes < 0 && errno == EAGAIN)
            break;
        chunk->written = bytes < 0 ? chunk->bytes : chunk->written + bytes;
        if (chunk->written == chunk->bytes) {
            STAILQ_REMOVE_HEAD(&wire->output, next);
            free(chunk);
        }
    }
    watch_for(&wire->watch, chunk ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

void wire_send(struct wire *wire, uint32_t kind, const void *data, size_t bytes)
{
    struct wire_header header = { kind, (uint32_t)bytes };
    struct wire_chunk *chunk = allocate(sizeof(*chunk) + sizeof(header) + bytes);

    chunk->bytes = sizeof(header) + bytes;
    memcpy(chunk->data, &header, sizeof(header));
    if (bytes > 0)
        memcpy(chunk->data + sizeof(header), data, bytes);
    STAILQ_INSERT_TAIL(&wire->output, chunk, next);
    wire_flush(wire);
}

static void wire_read(struct wire *wire)
{
    const size_t header = sizeof(wire->header);
    ssize_t bytes = wire->record ? recv(wire->watch.fd, wire->record + (wire->received - header),
                                        header + wire->header.bytes - wire->received, 0)
                                 : recv(wire->watch.fd, (char *)&wire->header + wire->received,
                                        header - wire->received, 0);

    if (bytes <= 0) {
        if (bytes == 0 || errno != EAGAIN)
            wire->handler->ended(wire, bytes ? errno : 0);
        return;
    }
    wire->received += bytes;
    if (wire->received == header && wire->header.bytes > wire->max_bytes) {
        wire->handler->ended(wire, EPROTO);
        return;
    }
    if (wire->received == header)
        wire->record = allocate(wire->header.bytes);
    if (wire->record && wire->received == header + wire->header.bytes) {
        wire->handler->record(wire, wire->header.kind, wire->record, wire->header.bytes);
        free(wire->record);
        wire->record = NULL;
        wire->received = 0;
    }
}

static void wire_ready(struct watch *watch, uint32_t events)
{
    struct wire *wire = container_of(watch, struct wire, watch);

    if (events & EPOLLOUT)
        wire_flush(wire);
    if (events & ~(uint32_t)EPOLLOUT)
        wire_read(wire);
}

void wire_open(struct wire *wire, int fd, const struct wire_handler *handler, size_t max_bytes)
{
    *wire = (struct wire){ { .fd = fd, .ready = wire_ready }, handler, .max_bytes = max_bytes };
    STAILQ_INIT(&wire->output);
    watch_for(&wire->watch, EPOLLIN);
}

void wire_close(struct wire *wire)
{
    for (struct wire_chunk *chunk; (chunk = STAILQ_FIRST(&wire->output)); free(chunk))
        STAILQ_REMOVE_HEAD(&wire->output, next);
    free(wire->record);
    wire->record = NULL;
    watch_close(&wire->watch);
}
