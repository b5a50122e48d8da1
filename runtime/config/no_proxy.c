/* Matches an address against the entries of a no_proxy list. */
#include "config/no_proxy.h"

#include <string.h>
#include <strings.h>

#include "config/rail_filter.h"

bool no_proxy_holds(const char *list, const char *address)
{
    struct word rest = word_of(list);
    struct rail_term host = { .text = word_of(address) }, entry = { 0 };
    struct error unused;

    if (rail_term_parse(&host, &unused) < 0 || !host.family)
        return false;
    while (word_split(&rest, ',', &entry.text)) {
        int length = entry.text.length;

        if (length == 0)
            continue;
        if (length <= host.text.length &&
            !strncasecmp(host.text.start + host.text.length - length, entry.text.start, length))
            return true;
        if (memchr(entry.text.start, '/', length) && rail_term_parse(&entry, &unused) == 0 &&
            entry.family == host.family && subnet_holds(entry.network, entry.prefix, host.network))
            return true;
    }
    return false;
}
