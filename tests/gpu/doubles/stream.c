#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "gpu/driver/gpu_kernels.h"
#include "reduce/reduce.h"
#include "tests/gpu/doubles/gpu.h"

enum {
    DEFERRAL_NS = 50000000,
    MAX_GPUS = 16,
    STREAM_MAGIC = 0x57e4
};

struct work {
    STAILQ_ENTRY(work) next;
    void (*run)(void *argument);
    void *argument;
    struct timespec due;
};

struct double_stream {
    int magic, ordinal;
    bool capturing;
    uint64_t queued, wanted, done;
    pthread_cond_t changed;
    STAILQ_HEAD(, work) works;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void *stream_run(void *argument)
{
    struct double_stream *stream = argument;

    double_current = stream->ordinal;
    pthread_mutex_lock(&lock);
    for (;;) {
        struct work *work = STAILQ_FIRST(&stream->works);

        if (!work) {
            pthread_cond_wait(&stream->changed, &lock);
        } else if (stream->done < stream->wanted ||
                   pthread_cond_timedwait(&stream->changed, &lock, &work->due) != 0) {
            STAILQ_REMOVE_HEAD(&stream->works, next);
            pthread_mutex_unlock(&lock);
            work->run(work->argument);
            free(work->argument);
            free(work);
            pthread_mutex_lock(&lock);
            stream->done++;
            pthread_cond_broadcast(&stream->changed);
        }
    }
    return NULL;
}

struct double_stream *double_stream_create(void)
{
    struct double_stream *stream = calloc(1, sizeof(*stream));
    pthread_t thread;

    DEMAND(stream && double_current >= 0);
    stream->magic = STREAM_MAGIC;
    stream->ordinal = double_current;
    pthread_cond_init(&stream->changed, NULL);
    STAILQ_INIT(&stream->works);
    DEMAND(pthread_create(&thread, NULL, stream_run, stream) == 0);
    pthread_detach(thread);
    return stream;
}

static struct double_stream *stream_of(void *handle)
{
    static struct double_stream *defaults[MAX_GPUS];
    struct double_stream *stream = handle;

    DEMAND(double_current >= 0 && double_current < MAX_GPUS);
    pthread_mutex_lock(&lock);
    if (!stream && !defaults[double_current])
        defaults[double_current] = double_stream_create();
    stream = stream ? stream : defaults[double_current];
    pthread_mutex_unlock(&lock);
    DEMAND(stream->magic == STREAM_MAGIC && stream->ordinal == double_current);
    return stream;
}

bool *double_capturing(void *stream)
{
    return &stream_of(stream)->capturing;
}

void (*_Atomic double_queue_hook)(void *stream);

/* Takes the lock. */
static void room_await(struct double_stream *stream)
{
    const char *depth = getenv("DOUBLE_QUEUE");
    void (*hook)(void *) = double_queue_hook;

    if (hook)
        hook(stream);
    pthread_mutex_lock(&lock);
    while (depth && stream->queued - stream->done >= strtoull(depth, NULL, 10)) {
        if (stream->wanted < stream->queued) {
            stream->wanted = stream->queued;
            pthread_cond_broadcast(&stream->changed);
        }
        pthread_cond_wait(&stream->changed, &lock);
    }
}

void double_queue(void *handle, void (*run)(void *argument), void *argument)
{
    struct double_stream *stream = stream_of(handle);
    struct work *work = malloc(sizeof(*work));

    DEMAND(work);
    *work = (struct work){ .run = run, .argument = argument };
    clock_gettime(CLOCK_REALTIME, &work->due);
    work->due.tv_sec += (work->due.tv_nsec + DEFERRAL_NS) / 1000000000;
    work->due.tv_nsec = (work->due.tv_nsec + DEFERRAL_NS) % 1000000000;
    room_await(stream);
    if (STAILQ_EMPTY(&stream->works))
        pthread_cond_broadcast(&stream->changed);
    STAILQ_INSERT_TAIL(&stream->works, work, next);
    stream->queued++;
    pthread_mutex_unlock(&lock);
}

static void *copy_of(const void *data, size_t bytes)
{
    void *copy = malloc(bytes);

    DEMAND(copy);
    return memcpy(copy, data, bytes);
}

void *double_event_create(void)
{
    return calloc(1, sizeof(struct double_event));
}

void double_record(struct double_event *event, void *handle)
{
    struct double_stream *stream = stream_of(handle);

    room_await(stream);
    *event = (struct double_event){ stream, stream->queued };
    pthread_mutex_unlock(&lock);
}

static bool event_want(const struct double_event *event, bool waits)
{
    struct double_stream *stream = event->stream;

    DEMAND(stream);
    pthread_mutex_lock(&lock);
    if (stream->wanted < event->position) {
        stream->wanted = event->position;
        pthread_cond_broadcast(&stream->changed);
    }
    while (waits && stream->done < event->position)
        pthread_cond_wait(&stream->changed, &lock);
    bool reached = stream->done >= event->position;

    pthread_mutex_unlock(&lock);
    return reached;
}

bool double_query(const struct double_event *event)
{
    return event_want(event, false);
}

static void await_run(void *event)
{
    event_want(event, true);
}

void double_await(void *stream, const struct double_event *event)
{
    double_queue(stream, await_run, copy_of(event, sizeof(*event)));
}

void double_finish(void *stream)
{
    struct double_event end;

    DEMAND(!*double_capturing(stream));
    double_record(&end, stream);
    event_want(&end, true);
}

struct copy {
    char *to, *from;
    size_t bytes;
};

static void copy_run(void *argument)
{
    const struct copy *copy = argument;

    memcpy(copy->to, copy->from, copy->bytes);
}

void double_copy(void *to, const void *from, size_t bytes, void *stream)
{
    struct copy copy = { double_reach(to, bytes), double_reach(from, bytes), bytes };

    DEMAND(copy.to + bytes <= copy.from || copy.from + bytes <= copy.to);
    double_queue(stream, copy_run, copy_of(&copy, sizeof(copy)));
}

/* kernels.cc */
extern _Thread_local unsigned double_block, double_thread;
extern void (*const double_reduce_kernels[TYPE_COUNT])(struct gpu_reduction work);
void gcoll_move(struct gpu_moves moves);

struct launch {
    int type; /* TYPE_COUNT for the moves */
    unsigned blocks;
    union {
        struct gpu_reduction work;
        struct gpu_moves moves;
    };
};

void *double_function(const char *name)
{
    static int types[TYPE_COUNT + 1];
    size_t prefix = strlen(GPU_REDUCE_KERNEL);
    int type = !strcmp(name, GPU_MOVE_KERNEL) ? TYPE_COUNT : -1;

    if (!strncmp(name, GPU_REDUCE_KERNEL, prefix) && strlen(name) == prefix + 1)
        type = name[prefix] - '0';
    if (type < 0 || type > TYPE_COUNT)
        return NULL;
    types[type] = type;
    return &types[type];
}

/* The last block first, since a kernel may not rely on their order. */
static void launch_run(void *argument)
{
    const struct launch *launch = argument;

    for (double_block = launch->blocks; double_block-- > 0;) {
        for (double_thread = 0; double_thread < GPU_BLOCK_THREADS; double_thread++) {
            if (launch->type == TYPE_COUNT)
                gcoll_move(launch->moves);
            else
                double_reduce_kernels[launch->type](launch->work);
        }
    }
}

static void moves_reach(struct gpu_moves *moves, unsigned count)
{
    DEMAND(count <= GPU_MAX_MOVES);
    for (struct gpu_move *move = moves->each; move < moves->each + count; move++) {
        size_t bytes = move->kind == GPU_MOVE_BYTES ? move->amount : 8;

        move->to = double_reach(move->to, move->kind == GPU_MOVE_COUNT_CHECK ? 4 : bytes);
        if (move->kind != GPU_MOVE_COUNT_WRITE)
            move->from = double_reach(move->from, bytes);
    }
}

/* A GPU faults on a misaligned access. */
static void *operand_reach(const struct launch *launch, const void *buffer, size_t count,
                           unsigned partial_flag)
{
    bool is_partial = launch->work.how.form & partial_flag;

    DEMAND((uintptr_t)buffer %
               type_bytes(is_partial ? partial_type(launch->type) : (gcoll_type)launch->type) ==
           0);
    return double_reach(
        buffer, count * (is_partial ? partial_bytes(launch->type) : type_bytes(launch->type)));
}

void double_launch(void *function, unsigned blocks, unsigned threads, void *stream, void **extra,
                   void *end_mark)
{
    struct launch launch = { .type = *(int *)function, .blocks = blocks };
    struct gpu_reduction *work = &launch.work;
    size_t bytes = launch.type == TYPE_COUNT ? sizeof(launch.moves) : sizeof(*work);

    DEMAND(extra[0] == (void *)1 && extra[2] == (void *)2 && extra[4] == end_mark);
    DEMAND(*(size_t *)extra[3] == bytes && blocks > 0 && threads == GPU_BLOCK_THREADS);
    memcpy(&launch.moves, extra[1], bytes);
    double_trace(launch.type == TYPE_COUNT ? "the move kernel" : "a reduction kernel");
    if (launch.type == TYPE_COUNT) {
        moves_reach(&launch.moves, blocks);
    } else {
        size_t last = work->count - 1;
        size_t span =
            work->run ? last / work->run * work->stride + last % work->run + 1 : work->count;

        DEMAND(work->a || work->how.form);
        work->result = operand_reach(&launch, work->result, work->count, FORM_PARTIAL_RESULT);
        work->a = work->a ? operand_reach(&launch, work->a, work->count, FORM_PARTIAL_A) : NULL;
        work->b = operand_reach(&launch, work->b, span, FORM_PARTIAL_B);
    }
    double_queue(stream, launch_run, copy_of(&launch, sizeof(launch)));
}
