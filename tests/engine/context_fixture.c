/* Opens a context as api/attach.c does, and takes it apart again. Also replaces the buffer pool,
 * whose rounding and reuse would hide overruns and stale pointers from ASan. */
#include "tests/engine/context_fixture.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/comm_make.h"
#include "core/fault/fault.h"
#include "core/prebuilt.h"
#include "core/rank.h"

/* Here `kept_bytes` counts what has been taken and not given back. */
void *pool_take(struct pool *pool, size_t bytes)
{
    void *buffer = NULL;
    int result = posix_memalign(&buffer, 64, bytes);

    assert(result == 0);
    pool->kept_bytes += bytes + 1;
    return buffer;
}

void pool_give(struct pool *pool, void *buffer, size_t bytes)
{
    if (buffer)
        pool->kept_bytes -= bytes + 1;
    free(buffer);
}

struct context *context_open(const struct step_table *table, int rank, int *agent_fd)
{
    struct context *context = zeroed(1, sizeof(*context));
    size_t bytes = (table_ranks(table)[rank].local + 1) * (size_t)SHARED_STATE_BYTES;
    void *memory = aligned_alloc(SHARED_STATE_BYTES, bytes);
    int ends[2];

    if (!memory || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        abort();
    memset((char *)memory + bytes - SHARED_STATE_BYTES, 0, SHARED_STATE_BYTES);
    pthread_mutex_init(&context->lock, NULL);
    context->agent.fd = ends[0];
    *agent_fd = ends[1];
    if (rank_open(context, table, rank, memory) == GCOLL_OK)
        return context;
    context_close(context);
    return NULL;
}

gcoll_comm *context_comm(struct context *context, const char *name)
{
    gcoll_comm *comm = NULL;

    context_lock(context);
    prebuilt_get(context, name, "", &comm);
    context_unlock(context);
    return comm;
}

static void queue_free(struct match_queue *queue)
{
    if (queue->buckets != &queue->first_bucket)
        free(queue->buckets);
}

/* Unexpected messages may remain, because a peer may send what the program never receives. */
static void peer_free(struct peer *peer)
{
    struct transfer *each, *next;

    assert(peer->posted.count == 0 && peer->awaiting_cts.count == 0);
    TAILQ_FOREACH (each, &peer->partial, assembling)
        assert(!each->batch);
    for (each = TAILQ_FIRST(&peer->unexpected.all); each; each = next) {
        next = TAILQ_NEXT(each, queued);
        pool_give(&peer->context->pool, each->staging, each->message.frame.total);
        free(each);
    }
    queue_free(&peer->posted);
    queue_free(&peer->unexpected);
    queue_free(&peer->awaiting_cts);
    free(peer);
}

static void p2p_free(struct p2p *p2p)
{
    assert(!p2p->ready && p2p->remote == 0);
    for (struct peer *peer; (peer = p2p->peer_list); peer_free(peer))
        p2p->peer_list = peer->next;
    for (struct transfer *spare; (spare = p2p->spare); free(spare))
        p2p->spare = spare->next_in_batch;
    free(p2p->peers);
}

void context_close(struct context *context)
{
    assert(LIST_EMPTY(&context->running) && !context->shown && !context->held);
    assert(context->progress.waiters == 0 && context->progress.sleepers == 0);
    for (int i = 0; i < PREBUILT_COUNT; i++)
        if (context->comms.prebuilt[i])
            comm_release(context->comms.prebuilt[i]);
    assert(LIST_EMPTY(&context->comms.all) && context->comms.by_id.count == 0);
    id_map_free(&context->comms.by_id);
    p2p_free(&context->p2p);
    assert(context->pool.kept_bytes == 0);
    id_map_free(&context->failures.comms);
    faults_free(context);
    close(context->agent.fd);
    close(context->host.epoll_fd);
    pthread_cond_destroy(&context->progress.changed);
    pthread_cond_destroy(&context->progress.unattended);
    pthread_mutex_destroy(&context->lock);
    free((char *)context->state - (size_t)context->local * SHARED_STATE_BYTES);
    free(context);
}
