/* A rank's connections to the store. Each is a socket of its own, so that a thread can wait on one
 * without the rank's lock. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "api/attach.h"
#include "core/agent_client.h"
#include "core/descriptors.h"
#include "core/last_error.h"
#include "proto/store.h"

enum {
    /* For the rest of a record, which only an agent that is stopped holds back. */
    PATIENCE_SECONDS = 30
};

struct gcoll_store {
    int fd;
    char *value;
};

struct framed_header {
    uint32_t kind, bytes;
    struct store_header header;
};

static int connection_make(struct context *context, int *fd)
{
    const struct timeval patience = { .tv_sec = PATIENCE_SECONDS };
    int ends[2];

    descriptors_reserve_standard();
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_in_system("connect to the store");
    agent_client_tell(context, &(struct message){ .kind = MESSAGE_STORE }, ends[1]);
    close(ends[1]);
    *fd = descriptor_move_up(ends[0]);
    setsockopt(*fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
    setsockopt(*fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    return GCOLL_OK;
}

int gcoll_store_open(gcoll_store **store)
{
    struct context *context = process_context();

    if (!store)
        return fail_for_null("gcoll_store_open", "the place for the result");
    gcoll_store *opened = calloc(1, sizeof(*opened));

    if (!opened)
        return fail_for_memory();
    context_lock(context);
    int result = process_join();

    if (result == GCOLL_OK)
        result = connection_make(context, &opened->fd);
    context_unlock(context);
    if (result == GCOLL_OK)
        *store = opened;
    else
        free(opened);
    return result;
}

static bool bytes_move(const gcoll_store *store, bool sends, void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t moved = sends ? send(store->fd, (char *)data + done, bytes - done, MSG_NOSIGNAL)
                              : recv(store->fd, (char *)data + done, bytes - done, 0);

        if (moved == 0 || (moved < 0 && errno != EINTR))
            return false;
        done += moved > 0 ? (size_t)moved : 0;
    }
    return true;
}

/* Half a record may be on its way, so the connection is of no more use. */
static int connection_lose(const gcoll_store *store)
{
    shutdown(store->fd, SHUT_RDWR);
    return fail(GCOLL_ERR_PEER,
                "the gcoll-agent on %s has stopped serving the store; look in that node's logs for "
                "a kill, or a lack of memory or of open files",
                own_node_name());
}

int gcoll_store_ask(gcoll_store *store, gcoll_store_op op, const char *key, const void *value,
                    size_t bytes, int64_t number)
{
    if (!store || !key || (!value && bytes))
        return fail_for_null("gcoll_store_ask", !store ? "the store"
                                                : key  ? "the value"
                                                       : "the key");
    size_t key_bytes = strlen(key), expected = op == GCOLL_STORE_COMPARE_SET ? (size_t)number : 0;

    if ((unsigned)op > GCOLL_STORE_LIST || expected > bytes)
        return fail(GCOLL_ERR_ARGUMENT,
                    "gcoll_store_ask: that is no request; see gcoll_bindings.h");
    if (key_bytes > STORE_MAX_KEY_BYTES || expected > STORE_MAX_VALUE_BYTES ||
        bytes - expected > STORE_MAX_VALUE_BYTES)
        return fail(GCOLL_ERR_ARGUMENT,
                    "the store takes keys of 8 KiB and values of 8 MiB, and '%.60s' is longer or "
                    "has a longer one; send large data by a collective",
                    key);
    struct framed_header framed = { 0,
                                    (uint32_t)(sizeof(framed.header) + key_bytes + bytes),
                                    { op, .key_bytes = (uint32_t)key_bytes, .number = number } };

    return bytes_move(store, true, &framed, sizeof(framed)) &&
                   bytes_move(store, true, (void *)key, key_bytes) &&
                   bytes_move(store, true, (void *)value, bytes)
               ? GCOLL_OK
               : connection_lose(store);
}

int gcoll_store_answer(gcoll_store *store, int timeout_ms, const void **value, size_t *bytes,
                       int64_t *number)
{
    struct framed_header framed;

    if (!store || !value || !bytes || !number)
        return fail_for_null("gcoll_store_answer", store ? "a place for the result" : "the store");
    if (poll(&(struct pollfd){ .fd = store->fd, .events = POLLIN }, 1, timeout_ms) <= 0)
        return fail(GCOLL_ERR_TIMEOUT, "the store has not answered yet; wait longer");
    if (!bytes_move(store, false, &framed, sizeof(framed)) || framed.bytes < sizeof(framed.header))
        return connection_lose(store);
    *bytes = framed.bytes - sizeof(framed.header);
    free(store->value);
    if (!(store->value = calloc(*bytes + 1, 1))) {
        connection_lose(store);
        return fail_for_memory();
    }
    if (!bytes_move(store, false, store->value, *bytes))
        return connection_lose(store);
    *value = store->value;
    *number = framed.header.number;
    return framed.header.code < 0 ? fail(framed.header.code, "%s", store->value)
                                  : framed.header.code;
}

int gcoll_store_close(gcoll_store *store)
{
    if (store) {
        close(store->fd);
        free(store->value);
        free(store);
    }
    return GCOLL_OK;
}
