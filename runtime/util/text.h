/* Pieces of text as people type them: spaces round items and letter case do not count. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct word {
    const char *start;
    int length;
};

struct word word_of(const char *text);

/* Moves the text before the first separator from `rest` to `item`. False once `rest` is used up. */
bool word_split(struct word *rest, char separator, struct word *item);

/* Without a pair of quotes round it. */
struct word word_unquoted(struct word word);

bool word_is(struct word word, const char *text);

/* Accepts decimal digits only. */
bool word_to_number(struct word word, long max, long *number);

/* For text from elsewhere that goes to a log or a terminal: ends it, and replaces what is not
 * printable ASCII. */
void text_make_plain(char *text, size_t bytes);

/* Always terminates `target`; false if the text was cut. */
bool text_copy(char *target, size_t bytes, const char *text);
