/* Helpers for parsing text that people type. A `struct word` is a slice of a string. Spaces around
 * items, and letter case, do not count. */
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

/* The word without its enclosing pair of quotes, if it has one. */
struct word word_unquoted(struct word word);

bool word_is(struct word word, const char *text);

/* Accepts decimal digits only. */
bool word_to_number(struct word word, long max, long *number);

/* For untrusted text that goes to a log or a terminal: terminates it, and replaces what is not
 * printable ASCII. */
void text_make_plain(char *text, size_t bytes);

/* Always terminates `target`; false if the text was cut. */
bool text_copy(char *target, size_t bytes, const char *text);

/* Letter case counts in these two. */
bool starts_with(const char *text, const char *prefix);

/* The value that follows `assignment`, such as "PATH=", in an environment; or NULL. */
const char *environment_find(char *const *environment, const char *assignment);
