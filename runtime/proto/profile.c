/* Writes a step's profile, as a table on standard error or as JSON in a file. */
#include "proto/profile.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "util/text.h"

struct row {
    struct word name;
    int64_t taken, left;
};

/* Fills in a row for each collective that was called, and then their sum. Returns the sum's index.
 */
static int mpi_rows(const struct profile_mpi *mpi, struct row rows[CALL_OTHER + 2])
{
    struct word names = word_of(MPI_SELECTION_WORDS), name;
    struct row sum = { word_of("all"), 0, 0 };
    int count = 0;

    for (int i = 0; i <= CALL_OTHER && word_split(&names, '|', &name); i++) {
        rows[count] =
            (struct row){ i < CALL_OTHER ? name : word_of("others"), mpi->taken[i], mpi->left[i] };
        sum.taken += mpi->taken[i];
        sum.left += mpi->left[i];
        count += mpi->taken[i] || mpi->left[i];
    }
    rows[count] = sum;
    return count;
}

static void mpi_print_table(const struct profile_mpi *mpi)
{
    struct row rows[CALL_OTHER + 2];
    int sum = mpi_rows(mpi, rows);

    fprintf(stderr, "gcoll: MPI's collective calls, over all ranks\n%-20s %14s %14s\n",
            "collective", "taken by gcoll", "left to MPI");
    for (int i = 0; i <= sum; i++)
        fprintf(stderr, "%-20.*s %14" PRId64 " %14" PRId64 "\n", rows[i].name.length,
                rows[i].name.start, rows[i].taken, rows[i].left);
}

static void mpi_print_json(const struct profile_mpi *mpi, FILE *file)
{
    struct row rows[CALL_OTHER + 2];
    int sum = mpi_rows(mpi, rows);

    fprintf(file, "\"mpi\": {\"taken\": %" PRId64 ", \"left\": %" PRId64 ", \"collectives\": {",
            rows[sum].taken, rows[sum].left);
    for (int i = 0; i < sum; i++)
        fprintf(file, "%s\"%.*s\": {\"taken\": %" PRId64 ", \"left\": %" PRId64 "}", i ? ", " : "",
                rows[i].name.length, rows[i].name.start, rows[i].taken, rows[i].left);
    fputs("}}", file);
}

static bool json_write(const struct profile *profile, const char *path)
{
    FILE *file = fopen(path, "we");

    if (!file)
        return false;
    fputs("{", file);
    mpi_print_json(&profile->mpi, file);
    fputs("}\n", file);
    return fclose(file) == 0;
}

void profile_write(const struct profile *profile, const char *destination)
{
    if (strcmp(destination, PROFILE_TO_STDERR) != 0) {
        if (json_write(profile, destination))
            return;
        fprintf(stderr,
                "gcoll: warning: cannot write %s (%s); give --gcoll-profile a file that rank 0 can "
                "write\n",
                destination, strerror(errno));
    }
    mpi_print_table(&profile->mpi);
}
