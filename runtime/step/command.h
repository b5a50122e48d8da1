/* What a step's command tells about the program that it starts. */
#pragma once

#include <stdbool.h>

struct command_traits {
    bool standalone; /* it holds torchrun's --standalone */
};

struct command_traits command_examine(char *const *words, int count);
