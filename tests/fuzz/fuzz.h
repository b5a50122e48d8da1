/* What the libFuzzer targets share. Each defines fuzz_seeds() and fuzz_input(). */
#pragma once

#include <assert.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Makes the inputs that fuzzing starts from, with the functions below. */
void fuzz_seeds(void);

/* `data` is the target's own copy: aligned, and with no byte to spare. Returns whether the parser
 * took it as valid. A run in which that never happens, or always, fails. */
bool fuzz_input(void *data, size_t size);

void seed_append(const void *data, size_t size);
void seed_append_record(uint8_t kind, const void *data, size_t size);
void seed_end(void);

/* A seed for each, up to NULL. */
void seed_texts(const char *const *texts);

/* An input that is a row of events has a kind, a size of two bytes and the data of each. */
struct record {
    uint8_t kind;
    size_t size;
    void *data; /* a copy, like an input */
};

/* Returns whether any visit did. */
bool records_each(const void *data, size_t size, bool (*visit)(struct record record));

/* The caller frees it. */
char *text_of(const void *data, size_t size);

/* The path of a file that holds the data until the next call. */
const char *file_of(const void *data, size_t size);

/* Reads every byte, so that ASan checks them. */
void bytes_touch(const void *data, size_t size);

static inline void text_touch(const char *text)
{
    bytes_touch(text, strlen(text));
}
