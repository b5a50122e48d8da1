/* The receive side of the TCP transport. A payload is read straight into its target if the host
 * names one. Otherwise it is delivered from a staging buffer that stays in cache,
 * in pieces that end on whole elements. */
#include <errno.h>
#include <string.h>

#include "transport/tcp/tcp_lane.h"

enum {
    /* Copying this much to its target costs about as much as a second read, with the
     * acknowledgement that it sends. */
    FIRST_READ_BYTES = 128 << 10,
};

/* Returns 0 if there is nothing now, or if the link has ended. */
static size_t bytes_receive(struct tcp_lane *lane, char *buffer, size_t room)
{
    ssize_t bytes = stream_read(&lane->stream, buffer, room);

    if (bytes > 0)
        return bytes;
    if (bytes == 0 || errno != EAGAIN)
        tcp_lane_close(lane, bytes ? errno : 0);
    return 0;
}

static void piece_deliver(struct tcp_lane *lane, const char *payload, size_t length)
{
    const struct transport_host *host = lane->endpoint->tcp->host;
    struct frame *frame = &lane->input.frame, piece = *frame;

    piece.length = (uint32_t)length;
    frame->offset += length;
    frame->length -= (uint32_t)length;
    host->deliver(host, lane->endpoint->endpoint.rank, &piece, payload);
}

static bool frame_is_sound(const struct frame *frame)
{
    return frame->length <= TCP_MAX_FRAGMENT_BYTES && frame_is_within(frame);
}

/* Returns how many bytes it used. */
static size_t stream_parse(struct tcp_lane *lane, const char *bytes, size_t count)
{
    struct frame *frame = &lane->input.frame;
    size_t used = 0;

    for (;;) {
        if (frame->length == 0) {
            if (count - used < sizeof(*frame))
                return used;
            memcpy(frame, bytes + used, sizeof(*frame));
            used += sizeof(*frame);
            if (!frame_is_sound(frame)) {
                tcp_lane_close(lane, EPROTO);
                return count;
            }
        }
        size_t length = count - used;

        if (length >= frame->length)
            length = frame->length;
        else if (length < FRAME_ALIGNMENT)
            return used;
        else
            length -= (frame->offset + length) % FRAME_ALIGNMENT;
        piece_deliver(lane, bytes + used, length);
        used += length;
    }
}

static bool read_direct(struct tcp_lane *lane, char *place)
{
    struct lane_input *input = &lane->input;
    size_t held = input->held_bytes;
    size_t bytes = bytes_receive(lane, place + held, input->frame.length - held);

    if (bytes > 0) {
        memcpy(place, input->held, held);
        input->held_bytes = 0;
        piece_deliver(lane, NULL, held + bytes);
    }
    return bytes > 0;
}

static bool read_staged(struct tcp_lane *lane)
{
    struct lane_input *input = &lane->input;
    char *staging = lane->endpoint->tcp->staging;
    size_t wanted = input->frame.length ? input->frame.length + sizeof(struct frame)
                                        : FIRST_READ_BYTES + sizeof(struct frame);
    size_t held = input->held_bytes;
    size_t room = (wanted < TCP_STAGING_BYTES ? wanted : TCP_STAGING_BYTES) - held;
    size_t bytes = bytes_receive(lane, staging + held, room);

    if (bytes == 0)
        return false;
    memcpy(staging, input->held, held);
    size_t used = stream_parse(lane, staging, held + bytes);

    input->held_bytes = held + bytes - used;
    memcpy(input->held, staging + used, input->held_bytes);
    return true;
}

bool tcp_lane_read(struct tcp_lane *lane)
{
    struct tcp_endpoint *endpoint = lane->endpoint;
    const struct frame *frame = &lane->input.frame;
    const struct transport_host *host = endpoint->tcp->host;
    char *target =
        frame->length ? host->target(host->context, endpoint->endpoint.rank, frame, NULL) : NULL;

    if (!(target ? read_direct(lane, target + frame->offset) : read_staged(lane)))
        return false;
    endpoint->latest = lane;
    return true;
}
