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

bool word_is(struct word word, const char *text);

/* Accepts decimal digits only. */
bool word_to_number(struct word word, long max, long *number);

/* Always terminates `target`; false if the text was cut. */
bool text_copy(char *target, size_t bytes, const char *text);
