/* What language bindings and framework backends need beyond gcoll.h, whose rules hold here too. */
#ifndef GCOLL_BINDINGS_H
#define GCOLL_BINDINGS_H

#include <stdint.h>

#include "gcoll.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Like gcoll_wait, but returns 0 if the request still runs after `timeout_ms`, and 1 if it has
 * ended well. Until the next start it repeats its answer, so several threads may wait. */
int gcoll_wait_for(gcoll_request *request, int timeout_ms);

/* Has gcoll_callback_next give `callback` once, after the request's present run has ended. The
 * request stays active until a wait or test, and may have been freed by then. */
int gcoll_request_notify(gcoll_request *request, void *callback);

/* For a thread of the binding's own. Advances requests that have callbacks, or sleeps while there
 * are none, until a callback is due. The binding calls it, because only that knows whether its
 * interpreter still runs. */
int gcoll_callback_next(void **callback);

/* Says that the caller's own timeout, of `timeout_ms`, has passed. Unless the request ends within a
 * moment, its communicator then fails with GCOLL_ERR_TIMEOUT and the names of the absent ranks. */
int gcoll_request_time_out(gcoll_request *request, int timeout_ms);

/* Returns 1 if the started request is on its stream, so that what is queued there sees its result
 * with no wait. That holds for collectives on NCCL. Otherwise returns 0. */
int gcoll_request_is_queued(const gcoll_request *request);

/* Prepares a request that ends once a message with this tag has come and no receive has matched it.
 * It sets `source` to the sender's rank, and leaves the message for gcoll_recv. It fails if a
 * member is killed, or all others have ended. */
int gcoll_probe(gcoll_comm *comm, int tag, int *source, gcoll_request **request);

/* Like gcoll_comm_create, but members need not make their communicators in one order. They give the
 * same `id`, which no other call on `comm` may use. */
int gcoll_comm_create_with_id(gcoll_comm *comm, const int *ranks, int n, uint64_t id,
                              gcoll_comm **new_comm);

/* Local. Keeps another library moving: a thread that waits on `comm`, in a blocking call or in
 * gcoll_wait, calls `poll` now and then while idle, and sleeps for a millisecond at a time. `poll`
 * may use gcoll. NULL is none. */
int gcoll_comm_set_poll(gcoll_comm *comm, void (*poll)(void));

/* Starts a thread that advances started requests which the program has left alone for a few
 * milliseconds. Does nothing if there is such a thread, or that of GCOLL_PROGRESS. */
int gcoll_progress_start(void);

/* Under --gcoll-workers, binds all threads to the CPUs of the worker that LOCAL_RANK names, as the
 * first gcoll_comm_get would. It does not make the process a rank. `variables` gets the worker's
 * own, as "NAME=VALUE;..."; without workers, that is empty. */
int gcoll_worker_bind(const char **variables);

/* A connection to the store that the step's agents serve to the programs of one world. It has one
 * request at a time, and is for one thread at a time. A request takes effect on all nodes before
 * it is answered. Keys have at most 8 KiB, and values 8 MiB. */
typedef struct gcoll_store gcoll_store;

typedef enum {
    GCOLL_STORE_GET,
    GCOLL_STORE_WAIT, /* is answered once the key has a value */
    GCOLL_STORE_SET,
    GCOLL_STORE_APPEND,
    GCOLL_STORE_ADD, /* adds `number` to a decimal value or to none, and gives the sum */
    /* The value's first `number` bytes are the expected one, which is empty for none, and the rest
     * replaces that. Gives the key's value afterwards. */
    GCOLL_STORE_COMPARE_SET,
    GCOLL_STORE_DELETE,
    /* Gives the keys that begin with the key and that node `number` owns, each with a NUL. Finds
     * nothing beyond the last node. */
    GCOLL_STORE_LIST
} gcoll_store_op;

int gcoll_store_open(gcoll_store **store);
int gcoll_store_ask(gcoll_store *store, gcoll_store_op op, const char *key, const void *value,
                    size_t bytes, int64_t number);

/* Returns 1 if the key was found, and 0 if not. The value lasts until the next call. After
 * GCOLL_ERR_TIMEOUT the request still stands, and after GCOLL_ERR_ARGUMENT it has changed nothing.
 */
int gcoll_store_answer(gcoll_store *store, int timeout_ms, const void **value, size_t *bytes,
                       int64_t *number);

/* Withdraws a request that only reads. Accepts NULL. */
int gcoll_store_close(gcoll_store *store);

#ifdef __cplusplus
}
#endif

#endif
