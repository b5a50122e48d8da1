/* Parses a length of time. It does so by hand, because strtod() follows the host program's locale.
 * Each helper gives milliseconds, or -1 for text that it does not take. */
#include "config/duration.h"

#include <ctype.h>
#include <string.h>

#include "util/text.h"

enum {
    SECOND = 1000,
    MINUTE = 60 * SECOND,
    HOUR = 60 * MINUTE,
    DAY = 24 * HOUR,
    MAX_MS = MAX_DURATION_SECONDS * SECOND
};

/* A number with at most three decimals, times the unit. */
static int64_t number_scale(struct word number, int64_t unit)
{
    struct word fraction = number, whole;
    long units = 0, thousandths = 0;

    word_split(&fraction, '.', &whole);
    if (!word_to_number(whole, MAX_MS, &units) && (whole.length > 0 || !fraction.start))
        return -1;
    if (fraction.start && (fraction.length > 3 || !word_to_number(fraction, 999, &thousandths)))
        return -1;
    for (int digits = fraction.length; digits < 3; digits++)
        thousandths *= 10;
    return thousandths * unit % 1000 ? -1 : units * unit + thousandths * unit / 1000;
}

static int64_t unit_find(struct word name)
{
    static const struct {
        int64_t ms;
        const char *names[6];
    } units[] = {
        { 1, { "ms", "msec", "millisecond", "milliseconds" } },
        { SECOND, { "s", "sec", "secs", "second", "seconds" } },
        { MINUTE, { "m", "min", "mins", "minute", "minutes" } },
        { HOUR, { "h", "hr", "hrs", "hour", "hours" } },
        { DAY, { "d", "day", "days" } },
    };

    for (size_t i = 0; i < sizeof(units) / sizeof(units[0]); i++)
        for (const char *const *each = units[i].names; *each; each++)
            if (word_is(name, *each))
                return units[i].ms;
    return -1;
}

/* Takes the leading characters that are among `set` from the text, and the spaces after them. */
static struct word span_take(const char **text, const char *set)
{
    struct word span = { *text, (int)strspn(*text, set) };

    for (*text += span.length; isspace((unsigned char)**text);)
        ++*text;
    return span;
}

/* The units must get smaller, so that "5m5m" is no time. */
static int64_t with_units(const char *text)
{
    int64_t sum = 0;

    for (int64_t last = INT64_MAX; *text;) {
        struct word number = span_take(&text, "0123456789.");
        int64_t unit = unit_find(span_take(&text, "acdehilmnorstuyACDEHILMNORSTUY"));
        int64_t part = unit > 0 && unit < last ? number_scale(number, unit) : -1;

        if (part < 0)
            return -1;
        sum += part;
        last = unit;
    }
    return sum;
}

/* MINUTES:SECONDS, HOURS:MINUTES:SECONDS, or DAYS-HOURS[:MINUTES[:SECONDS]]. */
static int64_t as_clock(struct word text)
{
    static const int64_t units[] = { HOUR, MINUTE, SECOND };
    struct word rest = text, item;
    int64_t sum = 0;
    int colons = 0;

    for (int i = 0; i < text.length; i++)
        colons += text.start[i] == ':';
    word_split(&rest, '-', &item);
    bool has_days = rest.start != NULL;

    if (colons > 2 || (has_days && (sum = number_scale(item, DAY)) < 0))
        return -1;
    rest = has_days ? rest : text;
    for (int i = has_days ? 0 : 2 - colons; i < 3 && word_split(&rest, ':', &item); i++) {
        int64_t part = number_scale(item, units[i]);

        if (part < 0)
            return -1;
        sum += part;
    }
    return sum;
}

bool duration_parse(const char *text, uint32_t *milliseconds)
{
    struct word word = word_of(text);
    int64_t ms = strpbrk(text, ":-") ? as_clock(word) : number_scale(word, SECOND);

    if (ms < 0 && word.length > 0)
        ms = with_units(word.start);
    if (ms < 0 || ms > MAX_MS)
        return false;
    *milliseconds = (uint32_t)ms;
    return true;
}
