/* What a request keeps of a pair's allreduce (pair.h). */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct pair_offer {
    uint64_t token; /* 0 if the buffers cannot be reached */
    uint64_t in, out;
};

enum pair_stage {
    PAIR_IDLE,
    PAIR_BEGINNING,
    PAIR_OFFERED,
    PAIR_REDUCED,
    PAIR_HELPED, /* one rank has done the other's half too */
};

struct pair {
    bool applies;
    bool reaches, peer_reaches; /* the other's buffers, from PAIR_REDUCED on */
    enum pair_stage stage;
    struct pair_offer own, theirs;
};
