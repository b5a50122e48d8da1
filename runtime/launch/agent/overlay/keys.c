/* The agent's key pair, and the shared keys that it derives on first use. */
#include "launch/agent/overlay/keys.h"

#include <sodium.h>

#include "launch/agent/agent.h"

_Static_assert(KEY_BYTES == crypto_box_PUBLICKEYBYTES, "a public key has another size");
_Static_assert(KEY_BYTES == crypto_box_BEFORENMBYTES, "a shared key has another size");

struct shared_key {
    bool known;
    uint8_t bytes[KEY_BYTES];
};

static uint8_t secret_key[crypto_box_SECRETKEYBYTES];
static struct shared_key with_parent;

const uint8_t *keys_own_public(void)
{
    static uint8_t public_key[KEY_BYTES];
    static bool made;

    if (!made)
        made = crypto_box_keypair(public_key, secret_key) == 0;
    return public_key;
}

static const uint8_t *key_derive(struct shared_key *key, const uint8_t *public_key)
{
    if (!key->known)
        key->known = crypto_box_beforenm(key->bytes, public_key, secret_key) == 0;
    return key->known ? key->bytes : NULL;
}

void keys_know_parent(const uint8_t *public_key)
{
    key_derive(&with_parent, public_key);
}

const uint8_t *keys_with_parent(void)
{
    return with_parent.known ? with_parent.bytes : NULL;
}

const uint8_t *keys_with_node(uint32_t node)
{
    static struct shared_key *by_node;
    const struct node_map *node_map = &agent.step_plan.node_map;

    if (!node_map->nodeinfos || node >= (uint32_t)node_map->node_count)
        return NULL;
    if (!by_node)
        by_node = allocate(node_map->node_count * sizeof(*by_node));
    return key_derive(&by_node[node], node_map->nodeinfos[node]->public_key);
}
