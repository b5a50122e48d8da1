/* The time and memory that each node spends on turning a large step's cards into its table. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "plan/survey.h"
#include "util/bits.h"
#include "util/clock.h"

enum {
    TASKS = 8,
    RAILS = 8,
    CARD_ROOM = 2048
};

static _Noreturn void die(const char *cause)
{
    fprintf(stderr, "table_scale: %s\n", cause);
    exit(EXIT_FAILURE);
}

static card_text numbered(struct card_draft *draft, const char *before, int n, const char *after)
{
    char text[64];

    snprintf(text, sizeof(text), "%s%d%s", before, n, after);
    return card_draft_text(draft, text);
}

/* Each task has a GPU, and a NIC behind the same switch. */
static struct card *card_make(int node, bool one_subnet)
{
    struct card_draft draft;
    char name[NODE_NAME_BYTES];

    snprintf(name, sizeof(name), "node%05d", node);
    card_draft_begin(&draft, name, TASKS, RAILS);
    for (int i = 0; i < TASKS; i++) {
        struct card_task task = { node * TASKS + i, numbered(&draft, "0-7,1", i, "0-190"),
                                  numbered(&draft, "", i, ""),
                                  numbered(&draft, "0000:c", i, ":00.0") };
        struct card_port port = {
            .address = { { 10, i, node >> 8, node & 255 } },
            .name = numbered(&draft, "enp", i, "s0np0"),
            .rdma = numbered(&draft, "mlx5_", i, ":1"),
            .pci = numbered(&draft, "0000:d", i, ":00.0"),
            .mbps = 400000,
            .family = PORT_IPV4,
            .prefix = one_subnet ? 8 : 16,
            .link = i,
            .flags = PORT_HAS_LINK_LOCAL | (one_subnet ? PORT_CROWDED : 0),
        };

        if (!draft.card)
            die("out of memory");
        card_tasks(draft.card)[i] = task;
        card_ports(draft.card)[i] = port;
        for (int rail = 0; rail < RAILS; rail++)
            card_distances(draft.card)[i * RAILS + rail] = rail != i;
    }
    return card_draft_end(&draft);
}

static void measure(int nodes, bool one_subnet)
{
    char *cards = malloc((size_t)nodes * CARD_ROOM);
    size_t bytes = 0;
    struct settings settings;
    struct survey survey;
    struct error error;
    struct rusage usage;

    /* Cards arrive in any order; the stride is a prime. */
    for (long i = 0; i < nodes; i++) {
        struct card *card = card_make((int)(i * 7919 % nodes), one_subnet);

        if (!cards || !card || card->bytes > CARD_ROOM)
            die("out of memory");
        memcpy(cards + bytes, card, card->bytes);
        bytes += card->bytes;
        free(card);
    }
    settings_init(&settings);
    int64_t began_ns = clock_ns();

    if (survey_begin(&survey, cards, bytes, &settings, &error) < 0 ||
        survey_finish(&survey, &settings, (struct tuning){ 0 }, 0, &error) < 0)
        die(error.text);
    double ms = (double)(clock_ns() - began_ns) / 1e6;

    if (bits_count(table_nodes(survey.table)[nodes - 1].rails) != RAILS)
        die("the table lacks rails");
    getrusage(RUSAGE_SELF, &usage);
    printf("%6d %8d %8.1f %9.1f %10.1f %10.1f\n", nodes, one_subnet ? 1 : RAILS, ms,
           (double)usage.ru_maxrss / 1024, (double)bytes / (1 << 20),
           (double)survey.table->bytes / (1 << 20));
    survey_destroy(&survey);
    free(cards);
}

int main(void)
{
    puts(" nodes  subnets       ms  peak MiB  cards MiB  table MiB");
    for (int one_subnet = 0; one_subnet < 2; one_subnet++) {
        for (int nodes = 1250, status; nodes <= 10000; nodes *= 2) {
            fflush(stdout);
            /* A process for each size, so that each has a peak of its own. */
            if (fork() == 0) {
                measure(nodes, one_subnet);
                return EXIT_SUCCESS;
            }
            if (wait(&status) < 0 || status != 0)
                return EXIT_FAILURE;
        }
    }
    return EXIT_SUCCESS;
}
