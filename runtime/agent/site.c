#include "agent/site.h"

#include <stdio.h>

#include "step/forwarded.h"

static int arguments_apply(struct settings *settings, const char *arguments, struct error *error)
{
    struct word rest = word_of(arguments), value, key;
    char origin[SETTING_VARIABLE_BYTES], text[2 * SETTING_TEXT_BYTES];

    while (word_split(&rest, '\n', &value) && value.length > 0) {
        word_split(&value, '=', &key);
        const struct setting *setting = setting_find(key);

        if (!setting || !value.start)
            return error_set(error,
                             "plugstack.conf gives gcoll '%.*s', which is no setting with a "
                             "value; ask the site to correct it",
                             key.length, key.start);
        snprintf(origin, sizeof(origin), "in plugstack.conf, %s", setting->name);
        snprintf(text, sizeof(text), "%.*s", value.length, value.start);
        if (setting_apply(settings, setting, origin, text, error) < 0)
            return -1;
    }
    return 0;
}

int site_settings_load(struct settings *settings, const char *arguments, struct error *error)
{
    settings_init(settings);
    if (arguments_apply(settings, arguments, error) < 0 ||
        settings_read_environment(settings, "GCOLL_", error) < 0)
        return -1;
    return settings_read_environment(settings, FORWARDED_PREFIX, error);
}
