#include "core/fault/notice.h"

#include <stdlib.h>
#include <string.h>

#include "util/clock.h"

struct notice *notices;

bool notice_keep(const struct message *message)
{
    static struct notice **end = &notices;
    size_t text_bytes = strlen(message->text) + 1;
    struct notice *notice = malloc(sizeof(*notice) + text_bytes);

    if (!notice)
        return false;
    *notice = (struct notice){
        .kind = message->kind,
        .code = message->code,
        .rank = (int)message->rank,
        .comm = message->comm,
        .heard_ms = clock_ms(),
    };
    memcpy(notice->text, message->text, text_bytes);
    *end = notice;
    end = &notice->next;
    return true;
}
