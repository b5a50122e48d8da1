/* The sweep of `gcoll bench` and `gcoll tune`: parses their shared options, and steps through the
 * chosen collectives and sizes. */
#include <string.h>

#include "cli/bench/workload.h"
#include "cli/cli.h"
#include "reduce/reduce.h"

static size_t bytes_parse(const char *flag, const char *text)
{
    static const char *const units[][3] = {
        { "", "B", "B" }, { "K", "KB", "KiB" }, { "M", "MB", "MiB" }, { "G", "GB", "GiB" }
    };
    struct word digits = word_of(text);
    long number;

    digits.length = (int)strspn(digits.start, "0123456789");
    for (int power = 0; power < 4; power++)
        for (int i = 0; i < 3; i++)
            if (word_is(word_of(digits.start + digits.length), units[power][i]) &&
                word_to_number(digits, (1L << 40) >> 10 * power, &number) && number > 0)
                return (size_t)number << 10 * power;
    cli_fail(EXIT_USAGE, "%s %s is not valid: use a whole size up to 1024G, such as 8, 64K or 16M",
             flag, text);
}

const char *operation_name(enum collective operation)
{
    return operation == SENDRECV ? "sendrecv" : collective_name(operation);
}

int algorithms_list(enum collective operation, const char **names)
{
    int count = 0;

    for (; count < MAX_TURNS - 1 && algorithm_name_at(operation, count); count++)
        names[count] = algorithm_name_at(operation, count);
    return count;
}

static unsigned operations_parse(const char *text)
{
    struct word rest = word_of(text), item;
    unsigned operations = 0;

    while (word_split(&rest, ',', &item)) {
        unsigned found = word_is(item, "all") ? ALL_OPERATIONS : 0;
        struct error known = { "" };

        for (int i = 0; i < OPERATIONS; i++) {
            if (word_is(item, operation_name(i)) ||
                (i == COLLECTIVE_REDUCE_SCATTER && word_is(item, "reduce-scatter")))
                found = 1U << i;
            error_append(&known, "%s, ", operation_name(i));
        }
        if (!found)
            cli_fail(EXIT_USAGE, "there is no collective '%.*s'; use %sor all", item.length,
                     item.start, known.text);
        operations |= found;
    }
    return operations;
}

static gcoll_type type_parse(const char *text)
{
    struct error known = { "" };

    for (int type = 0; type < TYPE_COUNT; type++) {
        if (word_is(word_of(text), type_name(type)))
            return type;
        error_append(&known, "%s%s", type ? ", " : "", type_name(type));
    }
    cli_fail(EXIT_USAGE, "there is no type '%s'; use one of %s", text, known.text);
}

static bool memory_is_alloc(const char *text)
{
    if (strcmp(text, "malloc") != 0 && strcmp(text, "alloc") != 0)
        cli_fail(EXIT_USAGE, "--memory %s is not valid: use malloc, or alloc for gcoll_alloc",
                 text);
    return strcmp(text, "alloc") == 0;
}

bool sweep_option(struct sweep *sweep, struct workload *workload, int option, const char *text)
{
    if (option == 'c')
        sweep->operations = operations_parse(text);
    else if (option == 'b')
        sweep->min_bytes = bytes_parse("--min", text);
    else if (option == 'e')
        sweep->max_bytes = bytes_parse("--max", text);
    else if (option == 'f')
        sweep->factor = (int)cli_number("--factor", text, 2, 1024);
    else if (option == 'd')
        workload->type = type_parse(text);
    else if (option == 'C')
        sweep->comm_name = text;
    else if (option == 'm')
        workload->milliseconds = (int)cli_number("--milliseconds", text, 1, 600000);
    else if (option == 'M')
        workload->uses_alloc = memory_is_alloc(text);
    else if (option == 'j')
        sweep->json = true;
    else
        return false;
    return true;
}

static bool operation_has_blocks(enum collective operation)
{
    return operation >= COLLECTIVE_REDUCE_SCATTER && operation != SENDRECV;
}

static size_t blocks_of(const struct workload *workload)
{
    return operation_has_blocks(workload->operation) ? gcoll_size(workload->comm) : 1;
}

size_t workload_bytes(const struct workload *workload)
{
    return workload->count * blocks_of(workload) * type_bytes(workload->type);
}

/* Communicators of unequal size run side by side, and must all pass over the same sizes. */
static bool size_is_too_small(const struct workload *workload, size_t bytes)
{
    size_t blocks = operation_has_blocks(workload->operation) ? workload->most_ranks : 1;

    return workload->operation != COLLECTIVE_BARRIER && bytes < blocks * type_bytes(workload->type);
}

/* Skips sizes too small for one element in each block. A barrier has only one size. */
bool workload_next(struct workload *workload, const struct sweep *sweep, size_t *bytes)
{
    do {
        bool first = *bytes == 0;

        *bytes *= sweep->factor;
        if (first || *bytes > sweep->max_bytes || workload->operation == COLLECTIVE_BARRIER) {
            unsigned later =
                first ? sweep->operations : sweep->operations & -(2U << workload->operation);

            if (!later)
                return false;
            workload->operation = __builtin_ctz(later);
            *bytes = sweep->min_bytes;
        }
        workload->count = *bytes / blocks_of(workload) / type_bytes(workload->type);
    } while (size_is_too_small(workload, *bytes));
    if (workload->operation == COLLECTIVE_BARRIER)
        workload->count = 0;
    return true;
}
