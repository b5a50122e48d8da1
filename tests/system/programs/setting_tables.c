/* Prints the product's table of settings and the plugin's arguments, a row on each line. */
#include <stdio.h>

#include "config/plugstack_args.h"

int main(void)
{
    for (const struct setting *each = setting_table; each < setting_table + SETTING_COUNT; each++)
        printf("setting\t%s\t%s\t%s\n", each->name, each->initial, each->values);
    for (const char *const *key = policy_keys; *key; key++)
        printf("argument\t%s\n", *key);
    return 0;
}
