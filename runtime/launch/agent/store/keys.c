/* Routes the store's requests, keeps copies valid, and applies writes: see keys.h. */
#include "launch/agent/store/keys.h"

#include <errno.h>
#include <inttypes.h>
#include <search.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/bits.h"
#include "util/loop.h"

struct name {
    uint32_t epoch, listed;
    struct bytes key;
};

struct store_request {
    TAILQ_ENTRY(store_request) others;
    struct store_entry *entry;
    struct store_client *client; /* NULL if it has gone, or a child asks */
    int child;                   /* as a bit of `holders`, or -1 */
    struct store_header header;
    struct bytes value; /* follows the request */
};

TAILQ_HEAD(request_queue, store_request);

struct store_entry {
    struct name name; /* the key follows the entry */
    LIST_ENTRY(store_entry) others;
    int parent; /* the next node towards the owner, or -1 on the owner */
    bool is_valid, has_value, is_fetching, owes_parent;
    struct bytes value;
    /* Children that have a copy, and those that have yet to say that theirs is invalid. Bit i is
     * the node that comes 2^i before this one. */
    uint64_t holders, doubtful;
    struct request_queue reads, writes;
    int writes_sent; /* the first so many have gone to the parent, as one */
};

static const struct bytes no_bytes = { "", 0 };

static struct bytes text_bytes(const char *text)
{
    return (struct bytes){ (char *)text, strlen(text) };
}

static int name_compare(const void *first, const void *second)
{
    const struct name *a = first, *b = second;
    int order = memcmp(a, b, offsetof(struct name, key));

    if (order == 0 && a->key.size != b->key.size)
        return a->key.size < b->key.size ? -1 : 1;
    return order ? order : memcmp(a->key.data, b->key.data, a->key.size);
}

static int parent_for(const struct keys *keys, const struct name *name)
{
    static const uint8_t hash_key[crypto_shorthash_KEYBYTES];
    uint64_t count = keys->node_count, owner = name->listed - 1;

    if (!name->listed)
        crypto_shorthash((void *)&owner, name->key.data, name->key.size, hash_key);
    uint64_t distance = (owner % count + count - keys->node) % count;

    return distance ? (int)((keys->node + (distance & -distance)) % count) : -1;
}

static int child_node(const struct keys *keys, int child)
{
    return (keys->node + keys->node_count - (1 << child)) % keys->node_count;
}

static struct store_entry *entry_get(struct keys *keys, const struct name *name)
{
    struct store_entry **found = tfind(name, &keys->by_name, name_compare);

    if (found)
        return *found;
    struct store_entry *entry = allocate(sizeof(*entry) + name->key.size);

    *entry =
        (struct store_entry){ *name, .parent = parent_for(keys, name), .value.data = allocate(1) };
    entry->name.key.data = memcpy(entry + 1, name->key.data, name->key.size);
    entry->is_valid = entry->parent < 0;
    TAILQ_INIT(&entry->reads);
    TAILQ_INIT(&entry->writes);
    LIST_INSERT_HEAD(&keys->all, entry, others);
    allocated(tsearch(entry, &keys->by_name, name_compare));
    return entry;
}

static void entry_free(struct keys *keys, struct store_entry *entry)
{
    tdelete(entry, &keys->by_name, name_compare);
    LIST_REMOVE(entry, others);
    free(entry->value.data);
    free(entry);
}

/* Keeps the first `kept` bytes of the value, and appends `more`. */
static void value_set(struct store_entry *entry, size_t kept, struct bytes more)
{
    entry->value.size = kept + more.size;
    entry->value.data = allocated(realloc(entry->value.data, entry->value.size + 1));
    *(char *)mempcpy((char *)entry->value.data + kept, more.data, more.size) = '\0';
    entry->has_value = true;
}

static void value_clear(struct store_entry *entry)
{
    value_set(entry, 0, no_bytes);
    entry->has_value = false;
}

/* The caller frees it. */
static struct bytes record_make(struct store_header header, struct bytes key, struct bytes value)
{
    struct bytes record = { .size = sizeof(header) + key.size + value.size };

    header.key_bytes = (uint32_t)key.size;
    record.data = allocate(record.size);
    memcpy(mempcpy(mempcpy(record.data, &header, sizeof(header)), key.data, key.size), value.data,
           value.size);
    return record;
}

static void node_tell(struct keys *keys, int node, const struct store_entry *entry,
                      struct store_header header, struct bytes value)
{
    header.epoch = entry->name.epoch;
    header.listed = entry->name.listed;
    struct bytes record = record_make(header, entry->name.key, value);

    keys->send(keys, node, record);
    free(record.data);
}

static void client_tell(const struct keys *keys, struct store_client *client,
                        struct store_header header, struct bytes value)
{
    struct bytes record = record_make(header, no_bytes, value);

    client->pending = NULL;
    keys->reply(client, record);
    free(record.data);
}

static bool request_reads(const struct store_request *request)
{
    return request->header.kind <= GCOLL_STORE_WAIT;
}

static struct request_queue *queue_of(const struct store_request *request)
{
    return request_reads(request) ? &request->entry->reads : &request->entry->writes;
}

static void request_answer(struct keys *keys, struct store_request *request, int code,
                           int64_t number, struct bytes value)
{
    struct store_header header = { request_reads(request) ? STORE_COPY : STORE_DONE, (int16_t)code,
                                   .number = number };

    if (request->client)
        client_tell(keys, request->client, header, value);
    else if (request->child >= 0)
        node_tell(keys, child_node(keys, request->child), request->entry, header, value);
    TAILQ_REMOVE(queue_of(request), request, others);
    free(request);
}

static void request_refuse(struct keys *keys, struct store_request *request, const char *problem)
{
    const struct bytes *key = &request->entry->name.key;
    struct error text;

    error_format(&text, "the store's value of '%.*s' %s", key->size < 200 ? (int)key->size : 200,
                 (const char *)key->data, problem);
    request_answer(keys, request, GCOLL_ERR_ARGUMENT, 0, text_bytes(text.text));
}

static void add_apply(struct keys *keys, struct store_entry *entry, struct store_request *request)
{
    char *end = entry->value.data, text[24];

    errno = 0;
    uint64_t sum = entry->has_value ? (uint64_t)strtoll(entry->value.data, &end, 10) : 0;

    if (entry->has_value && (errno || end == entry->value.data)) {
        request_refuse(keys, request, "is no number to add to; use another key");
        return;
    }
    sum += (uint64_t)request->header.number;
    snprintf(text, sizeof(text), "%" PRId64, (int64_t)sum);
    value_set(entry, 0, text_bytes(text));
    request_answer(keys, request, true, (int64_t)sum, no_bytes);
}

static void compare_set_apply(struct keys *keys, struct store_entry *entry,
                              struct store_request *request)
{
    struct bytes given = request->value;
    size_t expected = (size_t)request->header.number;

    if (entry->value.size == expected && memcmp(entry->value.data, given.data, expected) == 0)
        value_set(entry, 0, (struct bytes){ (char *)given.data + expected, given.size - expected });
    request_answer(keys, request, entry->has_value, 0, entry->value);
}

static void list_apply(struct keys *keys, const struct name *prefix, struct store_request *request)
{
    const struct store_entry *each;
    struct bytes list;
    FILE *stream = allocated(bytes_open(&list));

    LIST_FOREACH (each, &keys->all, others)
        if (each->parent < 0 && each->has_value && each->name.epoch == prefix->epoch &&
            each->name.key.size >= prefix->key.size &&
            memcmp(each->name.key.data, prefix->key.data, prefix->key.size) == 0)
            fprintf(stream, "%.*s%c", (int)each->name.key.size, (char *)each->name.key.data, '\0');
    fclose(stream);
    if (list.size > STORE_MAX_VALUE_BYTES)
        request_refuse(keys, request, "would be a list of over 8 MiB; delete some keys");
    else
        request_answer(keys, request, true, 0, list);
    free(list.data);
}

static void write_apply(struct keys *keys, struct store_entry *entry, struct store_request *request)
{
    int kind = request->header.kind;
    size_t kept = kind == GCOLL_STORE_APPEND ? entry->value.size : 0;
    bool had_value = entry->has_value;

    if (kind == GCOLL_STORE_ADD) {
        add_apply(keys, entry, request);
    } else if (kind == GCOLL_STORE_COMPARE_SET) {
        compare_set_apply(keys, entry, request);
    } else if (kind == GCOLL_STORE_LIST) {
        list_apply(keys, &entry->name, request);
    } else if (kept + request->value.size > STORE_MAX_VALUE_BYTES) {
        request_refuse(keys, request, "would exceed 8 MiB; send large data by a collective");
    } else {
        if (kind == GCOLL_STORE_DELETE)
            value_clear(entry);
        else
            value_set(entry, kept, request->value);
        request_answer(keys, request, had_value, 0, no_bytes);
    }
}

static void copies_invalidate(struct keys *keys, struct store_entry *entry)
{
    entry->doubtful |= entry->holders;
    for (; entry->holders; entry->holders &= entry->holders - 1)
        node_tell(keys, child_node(keys, bits_first(entry->holders)), entry,
                  (struct store_header){ .kind = STORE_INVALIDATE }, no_bytes);
}

/* Sums wrap round. */
static uint64_t sent_adds_sum(const struct store_entry *entry)
{
    const struct store_request *each = TAILQ_FIRST(&entry->writes);
    uint64_t sum = 0;

    for (int i = 0; i < entry->writes_sent; i++, each = TAILQ_NEXT(each, others))
        sum += (uint64_t)each->header.number;
    return sum;
}

static void writes_send(struct keys *keys, struct store_entry *entry)
{
    const struct store_request *first = TAILQ_FIRST(&entry->writes), *each = first;
    struct store_header header = first->header;

    do
        entry->writes_sent++;
    while (header.kind == GCOLL_STORE_ADD && (each = TAILQ_NEXT(each, others)) &&
           each->header.kind == GCOLL_STORE_ADD);
    header.number = (int64_t)sent_adds_sum(entry);
    node_tell(keys, entry->parent, entry, header, first->value);
}

/* Each add gets the sum that it would have got if they had gone one by one. */
static void writes_answer(struct keys *keys, struct store_entry *entry,
                          const struct store_header *done, struct bytes value)
{
    uint64_t sum = (uint64_t)done->number - sent_adds_sum(entry);

    for (struct store_request *each = TAILQ_FIRST(&entry->writes), *next; entry->writes_sent > 0;
         entry->writes_sent--, each = next) {
        next = TAILQ_NEXT(each, others);
        sum += (uint64_t)each->header.number;
        request_answer(keys, each, done->code, (int64_t)sum, value);
    }
}

static void reads_answer(struct keys *keys, struct store_entry *entry)
{
    for (struct store_request *each = TAILQ_FIRST(&entry->reads), *next; each; each = next) {
        next = TAILQ_NEXT(each, others);
        entry->holders |= each->child >= 0 ? bit(each->child) : 0;
        if (entry->has_value || each->header.kind == GCOLL_STORE_GET)
            request_answer(keys, each, entry->has_value, 0, entry->value);
    }
}

static void owner_advance(struct keys *keys, struct store_entry *entry)
{
    if (!TAILQ_EMPTY(&entry->writes))
        copies_invalidate(keys, entry);
    for (struct store_request *each = TAILQ_FIRST(&entry->writes), *next; each && !entry->doubtful;
         each = next) {
        next = TAILQ_NEXT(each, others);
        write_apply(keys, entry, each);
    }
}

static void copy_advance(struct keys *keys, struct store_entry *entry)
{
    if (entry->owes_parent && !entry->doubtful) {
        entry->owes_parent = false;
        node_tell(keys, entry->parent, entry, (struct store_header){ .kind = STORE_INVALIDATED },
                  no_bytes);
    }
    if (!entry->writes_sent && !TAILQ_EMPTY(&entry->writes))
        writes_send(keys, entry);
    if (!entry->is_valid && !entry->is_fetching && !TAILQ_EMPTY(&entry->reads)) {
        entry->is_fetching = true;
        node_tell(keys, entry->parent, entry, (struct store_header){ .kind = GCOLL_STORE_GET },
                  no_bytes);
    }
}

/* Does all that can be done for the key, and frees an entry that says nothing. */
static void entry_advance(struct keys *keys, struct store_entry *entry)
{
    (entry->parent < 0 ? owner_advance : copy_advance)(keys, entry);
    if (entry->is_valid && !entry->doubtful)
        reads_answer(keys, entry);
    if (!(entry->parent < 0 ? entry->has_value : entry->is_valid) && !entry->holders &&
        !entry->doubtful && !entry->is_fetching && TAILQ_EMPTY(&entry->reads) &&
        TAILQ_EMPTY(&entry->writes))
        entry_free(keys, entry);
}

struct parsed {
    struct store_header header;
    struct bytes key, value;
};

static bool record_parse(struct bytes record, struct parsed *parsed)
{
    const struct store_header *header = record.data;

    if (record.size < sizeof(*header) || header->key_bytes > record.size - sizeof(*header))
        return false;
    *parsed = (struct parsed){ *header,
                               { (char *)(header + 1), header->key_bytes },
                               { (char *)(header + 1) + header->key_bytes,
                                 record.size - sizeof(*header) - header->key_bytes } };
    return header->kind < STORE_KINDS && (header->kind != GCOLL_STORE_COMPARE_SET ||
                                          (uint64_t)header->number <= parsed->value.size);
}

static struct store_entry *entry_of(struct keys *keys, const struct parsed *parsed)
{
    return entry_get(keys,
                     &(struct name){ parsed->header.epoch, parsed->header.listed, parsed->key });
}

static void request_add(struct store_entry *entry, const struct parsed *parsed,
                        struct store_client *client, int child)
{
    struct store_request *request = allocate(sizeof(*request) + parsed->value.size);

    *request = (struct store_request){ .entry = entry, client, child, parsed->header };
    request->value = (struct bytes){ memcpy(request + 1, parsed->value.data, parsed->value.size),
                                     parsed->value.size };
    TAILQ_INSERT_TAIL(queue_of(request), request, others);
    if (client)
        client->pending = request;
}

bool keys_take_request(struct keys *keys, struct store_client *client, struct bytes record)
{
    struct parsed parsed;

    if (client->pending || !record_parse(record, &parsed) || parsed.header.kind > GCOLL_STORE_LIST)
        return false;
    bool lists = parsed.header.kind == GCOLL_STORE_LIST;

    if (client->epoch < keys->first_epoch) {
        client_tell(keys, client, (struct store_header){ STORE_DONE, .code = GCOLL_ERR_PEER },
                    text_bytes(keys->failure.text));
        return true;
    }
    if (lists && (uint64_t)parsed.header.number >= (uint64_t)keys->node_count) {
        client_tell(keys, client, (struct store_header){ .kind = STORE_DONE }, no_bytes);
        return true;
    }
    parsed.header.epoch = client->epoch;
    parsed.header.listed = lists ? (uint32_t)parsed.header.number + 1 : 0;
    struct store_entry *entry = entry_of(keys, &parsed);

    request_add(entry, &parsed, client, -1);
    entry_advance(keys, entry);
    return true;
}

static bool parent_record_take(struct keys *keys, struct store_entry *entry,
                               const struct parsed *parsed)
{
    if (parsed->header.kind == STORE_DONE && entry->writes_sent) {
        writes_answer(keys, entry, &parsed->header, parsed->value);
    } else if (parsed->header.kind == STORE_COPY && entry->is_fetching) {
        value_set(entry, 0, parsed->value);
        entry->has_value = parsed->header.code;
        entry->is_valid = true;
        entry->is_fetching = false;
    } else if (parsed->header.kind == STORE_INVALIDATE) {
        value_clear(entry);
        entry->is_valid = false;
        entry->owes_parent = true;
        copies_invalidate(keys, entry);
    } else {
        return false;
    }
    return true;
}

static bool child_record_take(struct keys *keys, struct store_entry *entry, int node,
                              const struct parsed *parsed)
{
    uint64_t distance = (keys->node + keys->node_count - node) % keys->node_count;

    if (bits_count(distance) != 1)
        return false;
    if (parsed->header.kind == STORE_INVALIDATED)
        entry->doubtful &= ~distance;
    else
        request_add(entry, parsed, NULL, bits_first(distance));
    return true;
}

bool keys_take_record(struct keys *keys, int node, struct bytes record)
{
    struct parsed parsed;

    if (!record_parse(record, &parsed) || parsed.header.epoch < keys->first_epoch ||
        parsed.header.epoch == NO_EPOCH)
        return false;
    struct store_entry *entry = entry_of(keys, &parsed);
    bool taken = parsed.header.kind <= GCOLL_STORE_LIST || parsed.header.kind == STORE_INVALIDATED
                     ? child_record_take(keys, entry, node, &parsed)
                     : node == entry->parent && parent_record_take(keys, entry, &parsed);

    entry_advance(keys, entry);
    return taken;
}

void keys_forget_client(struct keys *keys, struct store_client *client)
{
    struct store_request *request = client->pending;

    if (!request)
        return;
    struct store_entry *entry = request->entry;

    client->pending = NULL;
    request->client = NULL;
    if (request_reads(request))
        request_answer(keys, request, 0, 0, no_bytes);
    entry_advance(keys, entry);
}

static void queue_fail(struct keys *keys, const struct request_queue *queue)
{
    for (struct store_request *each = TAILQ_FIRST(queue), *next; each; each = next) {
        next = TAILQ_NEXT(each, others);
        each->child = -1; /* it hears of the cause itself */
        request_answer(keys, each, GCOLL_ERR_PEER, 0, text_bytes(keys->failure.text));
    }
}

void keys_fail(struct keys *keys, uint32_t first_epoch, const char *cause)
{
    if (first_epoch <= keys->first_epoch)
        return;
    keys->first_epoch = first_epoch;
    error_format(&keys->failure, "the store has failed: %s", cause);
    for (struct store_entry *each = LIST_FIRST(&keys->all), *next; each; each = next) {
        next = LIST_NEXT(each, others);
        if (each->name.epoch >= first_epoch)
            continue;
        queue_fail(keys, &each->reads);
        queue_fail(keys, &each->writes);
        entry_free(keys, each);
    }
}
