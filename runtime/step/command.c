#include "step/command.h"

#include <string.h>

struct command_traits command_examine(char *const *words, int count)
{
    struct command_traits traits = { 0 };

    for (int i = 0; i < count; i++)
        traits.standalone |= words[i] && strstr(words[i], "--standalone");
    return traits;
}
