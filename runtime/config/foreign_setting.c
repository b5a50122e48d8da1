/* Looks a key up in another library's configuration file, and an address in a no_proxy list. */
#include "config/foreign_setting.h"

#include <string.h>

#include "config/rail_filter.h"
#include "util/machine_file.h"

struct word foreign_setting_in(const char *text, const char *key)
{
    struct word value = { 0 }, line, name;

    for (struct word rest = word_of(text); word_split(&rest, '\n', &line);)
        if (word_split(&line, '=', &name) && line.start && word_is(name, key))
            value = line;
    return value;
}

struct word foreign_setting(const char *prefix, const char *suffix, const char *key)
{
    static char text[FOREIGN_FILE_BYTES];

    if (!prefix || !machine_file_read(text, sizeof(text), "%s%s", prefix, suffix))
        return (struct word){ 0 };
    return foreign_setting_in(text, key);
}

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
