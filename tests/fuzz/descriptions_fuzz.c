/* The lines in which the nodes describe themselves to `gcoll doctor`. */
#include <stdarg.h>
#include <stdio.h>

#include "cli/doctor/doctor.h"
#include "tests/fuzz/fuzz.h"

static const char *about;
static int findings;

void fuzz_seeds(void)
{
    seed_texts((const char *const[]){
        "gcoll-fact\tn1\trelease\t0.3.0\ngcoll-fact\tn2\trelease\t0.3.0\n",
        "hello\ngcoll-fact\tn1\trelease\t0.3.0\ngcoll-fact\tn2\trelease\t0.4.0\n",
        "gcoll-fact\tn1\trelease\t1\ngcoll-fact\tn1\tmesh\t1f\ngcoll-fact\tn2\tmesh\t2e\n",
        "gcoll-fact\tn1\trelease\t1\ngcoll-fact\tn1\tpolicy\ta\ngcoll-fact\tn3\tpolicy\tb\n", "",
        NULL });
}

void finding_node_set(const char *node)
{
    about = node;
}

void finding_add(const char *check, enum level level, const char *fix, const char *format, ...)
{
    struct error text;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text.text, sizeof(text.text), format, arguments);
    va_end(arguments);
    assert(check && (level == LEVEL_OK) == !fix && (level == LEVEL_OK) == !about);
    if (about)
        text_touch(about);
    findings++;
}

bool fuzz_input(void *data, size_t size)
{
    char *text = text_of(data, size);

    findings = 0;
    bool answered = descriptions_compare(text, "n[1-2]");

    assert(answered == (findings > 0) && !about);
    free(text);
    return answered;
}
