/* The program behind `make check-gpu`. The tests run it against the doubles too. */
#include <string.h>

#include "tests/gpu/device.h"

int main(int argc, char **argv)
{
    bool quick = argc > 1 && !strcmp(argv[argc - 1], "--quick");

    if (argc - quick == 2 && !strcmp(argv[1], "kernels")) {
        kernels_check(quick);
    } else if (argc - quick == 3 && !strcmp(argv[1], "collectives")) {
        collectives_check(argv[2], quick);
    } else if (argc - quick == 2 && !strcmp(argv[1], "nccl")) {
        nccl_check(quick);
    } else {
        fputs("usage: check kernels | collectives nccl|engine|any | nccl [--quick]\n", stderr);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
