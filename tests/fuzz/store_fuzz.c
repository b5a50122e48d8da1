/* The store's records, from the ranks and the other nodes of one node among four. */
#include "launch/agent/store/keys.h"
#include "tests/fuzz/fuzz.h"

enum {
    NODES = 4,
    CLIENTS = 2
};

static struct keys keys;
static struct store_client clients[CLIENTS];

void fuzz_seeds(void)
{
    for (int kind = 0; kind < STORE_KINDS; kind++) {
        struct {
            struct store_header header;
            char text[8];
        } record = { { .kind = GCOLL_STORE_WAIT, .key_bytes = 1 }, "k1234567" };

        record.text[0] = (char)('a' + kind);
        seed_append_record(NODES, &record, sizeof(record));
        record.header.kind = kind;
        for (int source = 0; source < NODES + CLIENTS; source++)
            seed_append_record(source, &record, sizeof(record));
        seed_end();
    }
}

static void record_send(struct keys *from, int node, struct bytes record)
{
    assert(node >= 0 && node < NODES && node != from->node);
    bytes_touch(record.data, record.size);
}

static void answer_take(struct store_client *client, struct bytes record)
{
    assert(!client->pending);
    bytes_touch(record.data, record.size);
}

static bool record_take(struct record record)
{
    struct bytes bytes = { record.data, record.size };
    struct store_client *client = &clients[record.kind % CLIENTS];

    if (record.kind < NODES)
        return keys_take_record(&keys, record.kind, bytes);
    if (keys_take_request(&keys, client, bytes))
        return true;
    keys_forget_client(&keys, client);
    return false;
}

bool fuzz_input(void *data, size_t size)
{
    keys = (struct keys){ 1, NODES, record_send, .reply = answer_take };
    bool taken = records_each(data, size, record_take);

    keys_fail(&keys, NO_EPOCH, "the input is over");
    assert(!clients[0].pending && !clients[1].pending);
    return taken;
}
