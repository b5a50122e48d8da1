/* Rank 0 fetches its communicators before any other rank has called gcoll, and prints how many
 * bytes its node sent meanwhile. */
#include <glob.h>
#include <string.h>

#include "gate.h"
#include "scenario.h"

enum {
    SETTLE_US = 300000, /* for the launch's last acknowledgements */
    AFTERMATH_US = 50000
};

static long bytes_sent(void)
{
    glob_t files;
    long total = 0;

    CHECK(glob("/sys/class/net/*/statistics/tx_bytes", 0, NULL, &files) == 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        FILE *file = fopen(files.gl_pathv[i], "r");
        char text[32];

        CHECK(file && fgets(text, sizeof(text), file));
        total += strtol(text, NULL, 10);
        fclose(file);
    }
    globfree(&files);
    return total;
}

int main(int argc, char **argv)
{
    const char *rank = getenv("SLURM_PROCID");

    CHECK(rank);
    if (!strcmp(rank, "0")) {
        usleep(SETTLE_US);
        long before = bytes_sent();

        for (int i = 1; i < argc; i++)
            comm_named(argv[i]);
        usleep(AFTERMATH_US);
        printf("%ld\n", bytes_sent() - before);
        gate_open("fetched");
    }
    gate_await("fetched");
    for (int i = 1; i < argc; i++)
        sum_check(comm_named(argv[i]), 1);
    return EXIT_SUCCESS;
}
