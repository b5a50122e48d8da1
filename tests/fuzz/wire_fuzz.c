/* The agents' records as bytes on a connection, which arrive in the pieces that the input says. */
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/meeting_record.h"
#include "tests/fuzz/fuzz.h"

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
    assert(!meeting_record_holds(kind, data, &bytes));
    records++;
}

static void end_take(struct wire *from, int cause)
{
    (void)cause;
    wire_close(from);
}

static bool piece_send(struct record piece)
{
    int waiting;

    send(far_end, piece.data, piece.size, MSG_NOSIGNAL);
    while (wire.watch.fd >= 0 && ioctl(wire.watch.fd, FIONREAD, &waiting) == 0 && waiting > 0)
        wire.watch.ready(&wire.watch, EPOLLIN);
    return records > 0;
}

bool fuzz_input(void *data, size_t size)
{
    static const struct wire_handler handler = { record_take, end_take };
    static bool has_loop;
    int ends[2];

    if ((!has_loop && loop_init() < 0) || socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends))
        abort();
    has_loop = true;
    far_end = ends[1];
    records = 0;
    wire_open(&wire, ends[0], &handler, MAX_HELLO_BYTES);
    bool heard = records_each(data, size, piece_send);

    close(far_end);
    if (wire.watch.fd >= 0)
        wire.watch.ready(&wire.watch, EPOLLIN);
    assert(wire.watch.fd < 0);
    return heard;
}
