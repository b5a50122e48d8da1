/* A step's command, and the script or executable that it names. */
#include "spank/mpi_library.h"
#include "tests/fuzz/fuzz.h"

void fuzz_seeds(void)
{
    static const char script[] =
        "#!/bin/sh\n# mpirun\necho 'a b'; A=1 exec mpiexec \\\n -n 2 ./app";
    static const char executable[] = "\177ELF\0libmpi.so.12\0libmpi.so.40";

    seed_append(script, sizeof(script));
    seed_end();
    seed_append(executable, sizeof(executable));
    seed_end();
}

bool fuzz_input(void *data, size_t size)
{
    char *words[] = { "sh", (char *)file_of(data, size) };

    return mpi_library_find(words, 2, "/nonexistent") != MPI_LIBRARY_UNSEEN;
}
