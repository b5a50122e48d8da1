/* Splits, compares and copies pieces of text, without allocating. */
#include "util/text.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>
#include <strings.h>

static struct word trimmed(const char *start, int length)
{
    while (length > 0 && isspace((unsigned char)*start))
        start++, length--;
    while (length > 0 && isspace((unsigned char)start[length - 1]))
        length--;
    return (struct word){ start, length };
}

struct word word_of(const char *text)
{
    return trimmed(text, (int)strnlen(text, INT_MAX));
}

bool word_split(struct word *rest, char separator, struct word *item)
{
    if (!rest->start)
        return false;
    /* No length is negative, but without the cast GCC 14 warns that one might be. */
    const char *end = memchr(rest->start, separator, (unsigned)rest->length);
    int length = end ? (int)(end - rest->start) : rest->length;

    *item = trimmed(rest->start, length);
    *rest = end ? trimmed(end + 1, rest->length - length - 1) : (struct word){ NULL, 0 };
    return true;
}

struct word word_unquoted(struct word word)
{
    bool quoted = word.length >= 2 && (word.start[0] == '"' || word.start[0] == '\'') &&
                  word.start[word.length - 1] == word.start[0];

    return quoted ? trimmed(word.start + 1, word.length - 2) : word;
}

bool word_is(struct word word, const char *text)
{
    return strlen(text) == (size_t)word.length &&
           (word.length == 0 || strncasecmp(word.start, text, word.length) == 0);
}

bool word_to_number(struct word word, long max, long *number)
{
    long value = 0;

    for (int i = 0; i < word.length; i++) {
        int digit = word.start[i] - '0';

        if (digit < 0 || digit > 9 || value > max / 10 || value * 10 > max - digit)
            return false;
        value = value * 10 + digit;
    }
    *number = value;
    return word.length > 0;
}

void text_make_plain(char *text, size_t bytes)
{
    text[bytes - 1] = '\0';
    for (; *text; text++)
        if ((unsigned char)*text < ' ' || (unsigned char)*text > '~')
            *text = '?';
}

bool text_copy(char *target, size_t bytes, const char *text)
{
    size_t length = strnlen(text, bytes - 1);

    memcpy(target, text, length);
    target[length] = '\0';
    return text[length] == '\0';
}

bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

const char *environment_find(char *const *environment, const char *assignment)
{
    while (*environment && !starts_with(*environment, assignment))
        environment++;
    return *environment ? *environment + strlen(assignment) : NULL;
}
