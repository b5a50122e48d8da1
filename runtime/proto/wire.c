/* Queues outgoing records and reassembles incoming ones on a non-blocking socket. */
#include "proto/wire.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

static void proof_make(const uint8_t *key, uint32_t kind, const void *data, size_t bytes,
                       uint8_t *proof)
{
    crypto_generichash_state state;

    crypto_generichash_init(&state, key, KEY_BYTES, PROOF_BYTES);
    crypto_generichash_update(&state, (const uint8_t *)&kind, sizeof(kind));
    crypto_generichash_update(&state, data, bytes);
    crypto_generichash_final(&state, proof, PROOF_BYTES);
}

void proof_append(const uint8_t *key, uint32_t kind, void *data, size_t bytes)
{
    proof_make(key, kind, data, bytes, (uint8_t *)data + bytes);
}

bool proof_holds(const uint8_t *key, uint32_t kind, const void *data, size_t bytes)
{
    uint8_t expected[PROOF_BYTES];

    proof_make(key, kind, data, bytes, expected);
    return sodium_memcmp(expected, (const char *)data + bytes, PROOF_BYTES) == 0;
}

/* A failure shows when the wire is read. */
static void wire_flush(struct wire *wire)
{
    size_t left = wire->output_bytes - wire->written;
    ssize_t bytes = send(wire->watch.fd, wire->output + wire->written, left, MSG_NOSIGNAL);

    if (bytes < 0 && errno != EAGAIN && !wire->cause)
        wire->cause = errno;
    wire->written += bytes >= 0 ? (size_t)bytes : errno == EAGAIN ? 0 : left;
    if (wire->written == wire->output_bytes) {
        free(wire->output);
        wire->output = NULL;
        wire->output_bytes = wire->written = 0;
    }
    watch_for(&wire->watch, wire->output ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

void wire_send(struct wire *wire, uint32_t kind, const void *data, size_t bytes)
{
    struct wire_header header = { kind, (uint32_t)bytes + (wire->key ? PROOF_BYTES : 0) };
    size_t at = wire->output_bytes;

    wire->output_bytes += sizeof(header) + header.bytes;
    wire->output = allocated(realloc(wire->output, wire->output_bytes));
    char *record = mempcpy(wire->output + at, &header, sizeof(header));

    if (bytes > 0)
        memcpy(record, data, bytes);
    if (wire->key)
        proof_append(wire->key, kind, record, bytes);
    wire_flush(wire);
}

static void wire_read(struct wire *wire)
{
    const size_t header = sizeof(wire->header), proof = wire->key ? PROOF_BYTES : 0;
    ssize_t bytes = wire->record ? recv(wire->watch.fd, wire->record + (wire->received - header),
                                        header + wire->header.bytes - wire->received, 0)
                                 : recv(wire->watch.fd, (char *)&wire->header + wire->received,
                                        header - wire->received, 0);

    if (bytes <= 0) {
        if (bytes == 0 || errno != EAGAIN)
            wire->handler->ended(wire, bytes ? errno : wire->cause);
        return;
    }
    wire->received += bytes;
    if (wire->received == header && wire->header.bytes > wire->max_bytes + proof) {
        wire->handler->ended(wire, EPROTO);
        return;
    }
    if (wire->received == header)
        wire->record = allocate(wire->header.bytes);
    if (wire->record && wire->received == header + wire->header.bytes) {
        size_t size = wire->header.bytes - proof;

        if (wire->key && (wire->header.bytes < proof ||
                          !proof_holds(wire->key, wire->header.kind, wire->record, size)))
            shutdown(wire->watch.fd, SHUT_RDWR);
        else
            wire->handler->record(wire, wire->header.kind, wire->record, size);
        free(wire->record);
        wire->record = NULL;
        wire->received = 0;
    }
}

static void wire_ready(struct watch *watch)
{
    struct wire *wire = container_of(watch, struct wire, watch);

    if (watch->revents & EPOLLOUT)
        wire_flush(wire);
    if (watch->revents & ~(uint32_t)EPOLLOUT)
        wire_read(wire);
}

void wire_open(struct wire *wire, struct loop *loop, int fd, const struct wire_handler *handler,
               size_t max_bytes)
{
    *wire = (struct wire){ { loop, fd, .ready = wire_ready }, handler, .max_bytes = max_bytes };
    watch_for(&wire->watch, EPOLLIN);
}

void wire_close(struct wire *wire)
{
    free(wire->output);
    free(wire->record);
    wire->output = wire->record = NULL;
    watch_close(&wire->watch);
}
