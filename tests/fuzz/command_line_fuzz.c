/* srun's command line, as /proc gives it. */
#include "spank/command_line.h"
#include "tests/fuzz/fuzz.h"

void fuzz_seeds(void)
{
    static const char joined[] = "srun\0--gcoll\0--mpi=pmi2\0./app", apart[] = "srun\0--mp\0none";
    static const char daemon[] = "srun\0-lK0\0--kill-on-bad-exit=1\0/bin/mpirun.mpich\0orted";

    seed_append(joined, sizeof(joined));
    seed_end();
    seed_append(daemon, sizeof(daemon));
    seed_end();
    seed_append(apart, sizeof(apart));
    seed_end();
}

bool fuzz_input(void *data, size_t size)
{
    struct command_line line;

    if (!command_line_read(&line, file_of(data, size)))
        abort();
    const char *value = command_line_value(&line, 1, line.count + 1, "--mpi", 4);
    bool found = value != NULL;

    assert(!line.words[line.count]);
    if (found)
        text_touch(value);
    found |= command_line_kills(&line, 0, line.count + 1, false);
    found |= command_line_runs_launcher(&line, 1, line.count + 1);
    for (int i = 0; i < line.count; i++)
        free(line.words[i]);
    free(line.words);
    return found;
}
