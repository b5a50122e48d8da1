/* The error convention: a function that fails returns -1, and leaves in a `struct error` a sentence
 * that tells the user what to do. */
#pragma once

enum {
    ERROR_TEXT_BYTES = 1024
};

struct error {
    char text[ERROR_TEXT_BYTES];
};

void error_format(struct error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Adds to the sentence; text that does not fit is cut. */
void error_append(struct error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* An expression, so that analysers see the -1 in `return error_set(...)`. */
#define error_set(...) (error_format(__VA_ARGS__), -1)
