#include "proto/card.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "util/text.h"

static size_t texts_offset(size_t task_count, size_t port_count)
{
    return sizeof(struct card) + task_count * sizeof(struct card_task) +
           port_count * sizeof(struct card_port) + task_count * port_count;
}

static bool contents_are_sound(const struct card *card)
{
    size_t start = texts_offset(card->task_count, card->port_count);

    if (card->task_count == 0 || card->task_count > MAX_LOCAL_TASKS ||
        card->port_count > MAX_PORTS || start >= card->bytes ||
        ((const char *)card)[card->bytes - 1] != '\0')
        return false;
    size_t limit = card->bytes - start;
    bool sound = card->warning < limit && card->problem < limit;

    for (int i = 0; i < card->task_count; i++) {
        const struct card_task *task = &card_tasks(card)[i];

        sound &= task->rank < MAX_RANKS && (i == 0 || task->rank > task[-1].rank) &&
                 task->cpus < limit && task->numa < limit && task->gpus < limit;
    }
    for (int i = 0; i < card->port_count; i++) {
        const struct card_port *port = &card_ports(card)[i];

        sound &= port->name < limit && port->rdma < limit && port->pci < limit &&
                 port->family <= PORT_FABRIC && port->kind < PORT_KINDS &&
                 port->state < PORT_STATES && port->prefix <= 128;
    }
    return sound;
}

int card_check(const void *data, size_t size, struct error *error)
{
    const struct card *card = data;

    if (size < offsetof(struct card, public_key) || card->magic != CARD_MAGIC ||
        !memchr(card->name, '\0', sizeof(card->name)) ||
        !memchr(card->release, '\0', sizeof(card->release)))
        return error_set(error, "a node sent something that is no gcoll card; install the same "
                                "gcoll on all nodes");
    if (strcmp(card->release, PACKAGE_VERSION) != 0)
        return error_set(error,
                         "node %s has gcoll %s and this one has " PACKAGE_VERSION
                         "; install the same release on all nodes",
                         card->name, card->release);
    if (size < sizeof(*card) || card->bytes < sizeof(*card) || card->bytes > size ||
        card->bytes % 8 != 0 || !contents_are_sound(card))
        return error_set(error, "the card of node %s is damaged; check its gcoll installation",
                         card->name);
    return 0;
}

void card_draft_begin(struct card_draft *draft, const char *name, int task_count, int port_count)
{
    draft->used = texts_offset(task_count, port_count) + 1;
    draft->room = draft->used + 8;
    draft->card = calloc(1, draft->room);
    if (!draft->card)
        return;
    *draft->card = (struct card){
        .magic = CARD_MAGIC,
        .release = PACKAGE_VERSION,
        .task_count = (uint16_t)task_count,
        .port_count = (uint16_t)port_count,
    };
    text_copy(draft->card->name, sizeof(draft->card->name), name);
}

card_text card_draft_text(struct card_draft *draft, const char *text)
{
    size_t bytes = strlen(text) + 1, at = draft->used;

    if (!draft->card || bytes == 1)
        return 0;
    /* The spare 8 bytes are for the padding at the end. */
    if (at + bytes + 8 > draft->room) {
        struct card *grown = realloc(draft->card, draft->room = 2 * (at + bytes + 8));

        if (!grown)
            free(draft->card);
        if (!(draft->card = grown))
            return 0;
    }
    memcpy((char *)draft->card + at, text, bytes);
    draft->used += bytes;
    return (card_text)(at - texts_offset(draft->card->task_count, draft->card->port_count));
}

struct card *card_draft_end(struct card_draft *draft)
{
    if (draft->card) {
        draft->card->bytes = (uint32_t)(draft->used + 7) & ~7U;
        memset((char *)draft->card + draft->used, 0, draft->card->bytes - draft->used);
    }
    return draft->card;
}
