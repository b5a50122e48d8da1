/* Appends to the list of fault records. */
#include "core/fault/fault.h"

#include <stdlib.h>
#include <string.h>

#include "util/clock.h"

struct fault *faults;

bool fault_keep(const struct message *message)
{
    static struct fault **end = &faults;
    size_t text_bytes = strlen(message->text) + 1;
    struct fault *fault = malloc(sizeof(*fault) + text_bytes);

    if (!fault)
        return false;
    *fault = (struct fault){
        .kind = message->kind,
        .code = message->code,
        .rank = (int)message->rank,
        .comm = message->comm,
        .heard_ms = clock_ms(),
    };
    memcpy(fault->text, message->text, text_bytes);
    *end = fault;
    end = &fault->next;
    return true;
}
