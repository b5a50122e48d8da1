/* Each agent makes a key pair for the step, and its node info carries the public half. Any two
 * agents then share a key that has never travelled, and that no third one knows. */
#pragma once

#include <stdint.h>

const uint8_t *keys_own_public(void);

/* Gives the parent's public key, which is needed before the node infos have come. */
void keys_know_parent(const uint8_t *public_key);

/* These give the shared key, or NULL if there is no such node. */
const uint8_t *keys_with_parent(void);
const uint8_t *keys_with_node(uint32_t node);
