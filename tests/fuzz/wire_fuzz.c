/* The agents' records as bytes on a connection, which arrive in the pieces that the input says. */
#include <sys/socket.h>
#include <unistd.h>

#include "proto/meeting_record.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/stepped_loop.h"

static const uint8_t key[KEY_BYTES];
static struct wire wire;
static int far_end, records;

void fuzz_seeds(void)
{
    seed_append_record(0, &(struct wire_header){ 1, 0 }, sizeof(struct wire_header));
    seed_append_record(0, &(struct wire_header){ 2, 20 }, sizeof(struct wire_header));
    seed_append_record(0, "twenty bytes", 12);
    seed_append_record(0, " in all.", 8);
    seed_end();
}

static void record_take(struct wire *from, uint32_t kind, void *data, size_t bytes)
{
    assert(bytes <= from->max_bytes);
    bytes_touch(data, bytes);
    assert(!from->key &&
           (bytes < PROOF_BYTES || !proof_holds(key, kind, data, bytes - PROOF_BYTES)));
    records++;
}

static void end_take(struct wire *from, int cause)
{
    (void)cause;
    wire_close(from);
}

static bool piece_send(struct record piece)
{
    send(far_end, piece.data, piece.size, MSG_NOSIGNAL);
    loop_drain();
    return records > 0;
}

bool fuzz_input(void *data, size_t size)
{
    static const struct wire_handler handler = { record_take, end_take };

    records = 0;
    wire_open(&wire, loop_reset(), socket_pair(&far_end), &handler, MAX_HELLO_BYTES);
    /* No input knows the key, so with one nothing may be heard. */
    wire.key = size > 0 && *(uint8_t *)data % 2 ? key : NULL;
    bool heard = records_each(data, size, piece_send);

    close(far_end);
    loop_drain();
    assert(wire.watch.fd < 0);
    return heard;
}
