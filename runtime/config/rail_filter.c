/* Parses --gcoll-rails, and tests addresses against subnets. */
#include "config/rail_filter.h"

#include <arpa/inet.h>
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

int rail_filter_parse(const char *text, struct rail_filter *filter, struct error *error)
{
    struct word rest = word_of(text), item;
    bool excludes = false;

    filter->count = 0;
    if (word_is(rest, "auto"))
        return 0;
    while (word_split(&rest, ',', &item)) {
        if (item.length > 0 && item.start[0] == '^') {
            struct word before;

            excludes = true;
            word_split(&item, '^', &before);
            if (item.length == 0)
                return error_set(error,
                                 "'^' excludes nothing; write it before a name, as in ^eth0");
        }
        if (item.length == 0)
            continue;
        if (filter->count == MAX_RAILS)
            return error_set(error, "name at most %d rails", MAX_RAILS);
        filter->terms[filter->count] = (struct rail_term){ .text = item, .excludes = excludes };
        if (rail_term_parse(&filter->terms[filter->count++], error) < 0)
            return -1;
    }
    return 0;
}
