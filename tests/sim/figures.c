/* Prints the rounds and messages of one segment of every algorithm at 512 nodes of 8 ranks. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/sim/sim.h"

int main(void)
{
    puts("| collective | algorithm | rounds | messages | between nodes | chosen for |");
    puts("|---|---|--:|--:|--:|---|");
    for (const struct algorithm *const *each = algorithms; *each; each++) {
        size_t count = (*each)->collective > COLLECTIVE_ALLREDUCE ? 1 : 512, low = 0, high = 0;
        struct sim_case c = { *each,
                              (*each)->collective,
                              4096,
                              8,
                              SIM_BLOCKS,
                              .count = count,
                              .segment_count = count,
                              .element_bytes = 8 };
        struct sim_result result = sim_run(&c);

        if (result.problem[0]) {
            fprintf(stderr, "%s: %s\n", (*each)->name, result.problem);
            return EXIT_FAILURE;
        }
        for (size_t bytes = 8; bytes <= 1 << 30; bytes *= 2) {
            high = sim_choice(&c, bytes) == *each ? bytes : high;
            low = low ? low : high;
        }
        printf("| %s | %s | %ld | %ld | %ld | ", collective_name(c.collective), (*each)->name,
               result.rounds, result.messages, result.network_messages);
        if (low)
            printf("2^%d to 2^%d B", log2_down((int)low), log2_down((int)high));
        puts(" |");
    }
    return EXIT_SUCCESS;
}
