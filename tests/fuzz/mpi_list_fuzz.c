/* The list of --gcoll-mpi. */
#include "config/settings.h"
#include "proto/mpi_env.h"
#include "tests/fuzz/fuzz.h"

void fuzz_seeds(void)
{
    seed_texts(
        (const char *[]){ "on", " MPI_Allreduce ,broadcast,", "all,multi-node", "scan", NULL });
}

bool fuzz_input(void *data, size_t size)
{
    char *text = text_of(data, size);
    struct settings settings = { 0 };
    struct error error;
    bool valid = setting_apply(&settings, setting_find(word_of("mpi")), "", text, &error) == 0;

    assert(settings.mpi <= (SELECTION_ALL | SELECTION_MULTINODE));
    assert(settings.mpi == 0 || settings.mpi & SELECTION_ALL);
    free(text);
    return valid;
}
