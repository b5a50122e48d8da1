/* Parses --gcoll-rails, and tests names and addresses against its terms. */
#include "config/rail_filter.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

struct address address_masked(struct address address, int prefix)
{
    for (int i = 0; i < 16; i++) {
        int kept = prefix - 8 * i;

        address.bytes[i] &= kept >= 8 ? 0xff : kept <= 0 ? 0 : 0xff << (8 - kept);
    }
    return address;
}

bool subnet_holds(struct address network, int prefix, struct address address)
{
    struct address masked = address_masked(address, prefix);

    network = address_masked(network, prefix);
    return memcmp(&masked, &network, sizeof(masked)) == 0;
}

int rail_term_parse(struct rail_term *term, struct error *error)
{
    struct word prefix_text = term->text, host;
    char text[INET6_ADDRSTRLEN + 1];

    word_split(&prefix_text, '/', &host);
    snprintf(text, sizeof(text), "%.*s", host.length, host.start);
    term->family = inet_pton(AF_INET, text, term->network.bytes) == 1    ? AF_INET
                   : inet_pton(AF_INET6, text, term->network.bytes) == 1 ? AF_INET6
                                                                         : 0;
    long prefix = term->family == AF_INET ? 32 : 128;

    if (prefix_text.start && (!term->family || !word_to_number(prefix_text, prefix, &prefix)))
        return error_set(error, "'%.*s' is no subnet; write one as 10.1.0.0/16 or fd00::/64",
                         term->text.length, term->text.start);
    term->prefix = (int)prefix;
    term->network = address_masked(term->network, term->prefix);
    return 0;
}

bool rail_term_names(const struct rail_term *term, const char *name)
{
    char pattern[RAIL_PATTERN_BYTES], device[RAIL_PATTERN_BYTES];

    snprintf(pattern, sizeof(pattern), "%.*s", term->text.length, term->text.start);
    snprintf(device, sizeof(device), "%.*s", (int)strcspn(name, ":"), name);
    return *name && (fnmatch(pattern, name, 0) == 0 || fnmatch(pattern, device, 0) == 0);
}

bool rail_term_begins(const struct rail_term *term, const char *name)
{
    struct word text = term->text;

    return !term->exact && strncmp(name, text.start, text.length) == 0 &&
           (!isdigit((unsigned char)text.start[text.length - 1]) || name[text.length] == '_');
}

/* A term ends at a comma or a space, but not within brackets or round a subnet's '/'. */
static struct word term_take(const char **text)
{
    const char *start = *text, *end = start;

    for (bool bracketed = false; *end && (bracketed || *end != ','); end++) {
        if (!bracketed && isspace((unsigned char)*end) && end[-1] != '/' &&
            !isspace((unsigned char)end[-1]) && end[strspn(end, " \t")] != '/')
            break;
        bracketed = *end == '[' || (bracketed && *end != ']');
    }
    for (*text = end; end > start && isspace((unsigned char)end[-1]);)
        end--;
    return (struct word){ start, (int)(end - start) };
}

/* In a list of hosts, [0-11] is twelve numbers. In a glob it would quietly be 0 and 1. */
static int pattern_check(struct word text, struct error *error)
{
    bool bracketed = false, listed = false, wide = false;

    if (text.length >= RAIL_PATTERN_BYTES)
        return error_set(error, "a name has at most %d characters", RAIL_PATTERN_BYTES - 1);
    for (const char *c = text.start; c < text.start + text.length && !(listed && wide); c++) {
        bracketed = *c == '[' || (bracketed && *c != ']');
        listed = bracketed && (listed || *c == '-' || *c == ',');
        wide = bracketed && (wide || (isdigit((unsigned char)*c) && isdigit((unsigned char)c[-1])));
    }
    if (bracketed)
        return error_set(error,
                         "in '%.*s', a pair of brackets must stand for one character, as in "
                         "mlx5_[0-9],mlx5_1[01]",
                         text.length, text.start);
    return 0;
}

int rail_filter_parse(const char *text, struct rail_filter *filter, struct error *error)
{
    struct rail_term term = { 0 };

    filter->count = 0;
    if (word_is(word_of(text), "auto"))
        return 0;
    while (*text) {
        if (*text == '^' && strchr(",", text[1 + strspn(text + 1, " \t=")]))
            return error_set(error, "'^' excludes nothing; write it before a name, as in ^eth0");
        if (strchr("^=,", *text) || isspace((unsigned char)*text)) {
            term.excludes |= *text == '^';
            term.exact |= *text++ == '=';
            continue;
        }
        if (filter->count == MAX_RAILS)
            return error_set(error, "name at most %d rails", MAX_RAILS);
        term.text = term_take(&text);
        if (pattern_check(term.text, error) < 0 || rail_term_parse(&term, error) < 0)
            return -1;
        filter->terms[filter->count++] = term;
        term.network = (struct address){ 0 };
    }
    return 0;
}
