/* The receive side of the TCP transport. A payload is read straight into its target if the host
 * names one. Otherwise it is delivered from a staging buffer that stays in cache,
 * in pieces that end on whole elements. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "transport/tcp/tcp_link.h"

enum {
    /* Enough for a burst of small frames, and little enough to copy if a large one begins. */
    FIRST_READ_BYTES = 16 << 10,
};

/* Returns 0 if there is nothing now, or if the link has closed. */
static size_t bytes_receive(struct link *link, char *buffer, size_t room)
{
    ssize_t bytes = recv(link->fd, buffer, room, MSG_DONTWAIT);

    if (bytes > 0)
        return bytes;
    if (bytes == 0)
        link_close(link, link->write_error);
    else if (errno != EAGAIN && errno != EINTR)
        link_close(link, errno);
    return 0;
}

static void piece_deliver(struct link *link, const char *payload, size_t length)
{
    const struct transport_host *host = link->endpoint->tcp->host;
    struct frame *frame = &link->input.frame, piece = *frame;

    piece.length = (uint32_t)length;
    frame->offset += length;
    frame->length -= (uint32_t)length;
    host->deliver(host, link->endpoint->endpoint.rank, &piece, payload);
}

static bool frame_is_sound(const struct frame *frame)
{
    return frame->length <= TCP_MAX_FRAGMENT_BYTES && frame_is_within(frame);
}

/* Returns how many bytes it used. */
static size_t stream_parse(struct link *link, const char *bytes, size_t count)
{
    struct frame *frame = &link->input.frame;
    size_t used = 0;

    for (;;) {
        if (frame->length == 0) {
            if (count - used < sizeof(*frame))
                return used;
            memcpy(frame, bytes + used, sizeof(*frame));
            used += sizeof(*frame);
            if (!frame_is_sound(frame)) {
                link_close(link, EPROTO);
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
        piece_deliver(link, bytes + used, length);
        used += length;
    }
}

static bool read_direct(struct link *link, char *place)
{
    struct link_input *input = &link->input;
    size_t held = input->held_bytes;
    size_t bytes = bytes_receive(link, place + held, input->frame.length - held);

    if (bytes > 0) {
        memcpy(place, input->held, held);
        input->held_bytes = 0;
        piece_deliver(link, NULL, held + bytes);
    }
    return bytes > 0;
}

static bool read_staged(struct link *link)
{
    struct link_input *input = &link->input;
    char *staging = link->endpoint->tcp->staging;
    size_t wanted = input->frame.length ? input->frame.length + sizeof(struct frame)
                                        : FIRST_READ_BYTES + sizeof(struct frame);
    size_t held = input->held_bytes;
    size_t room = (wanted < TCP_STAGING_BYTES ? wanted : TCP_STAGING_BYTES) - held;
    size_t bytes = bytes_receive(link, staging + held, room);

    if (bytes == 0)
        return false;
    memcpy(staging, input->held, held);
    size_t used = stream_parse(link, staging, held + bytes);

    input->held_bytes = held + bytes - used;
    memcpy(input->held, staging + used, input->held_bytes);
    return true;
}

bool link_read(struct link *link)
{
    struct tcp_endpoint *endpoint = link->endpoint;
    const struct frame *frame = &link->input.frame;
    const struct transport_host *host = endpoint->tcp->host;
    char *target =
        frame->length ? host->target(host->context, endpoint->endpoint.rank, frame, NULL) : NULL;

    if (!(target ? read_direct(link, target + frame->offset) : read_staged(link)))
        return false;
    endpoint->latest = link;
    return true;
}
