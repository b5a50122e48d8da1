/* Looks a key up in another library's configuration file. */
#include "config/foreign_setting.h"

#include "util/machine_file.h"

struct word foreign_setting(const char *prefix, const char *suffix, const char *key)
{
    static char text[1 << 16];
    struct word value = { 0 }, line, name;

    if (prefix && machine_file_read(text, sizeof(text), "%s%s", prefix, suffix))
        for (struct word rest = word_of(text); word_split(&rest, '\n', &line);)
            if (word_split(&line, '=', &name) && line.start && word_is(name, key))
                value = line;
    return value;
}
