/* The user's no_proxy. */
#include "config/foreign_setting.h"

#include "tests/fuzz/fuzz.h"

void fuzz_seeds(void)
{
    seed_texts((const char *const[]){ "localhost,127.0.0.1,.example.org", "n1, 10.0.0.0/8,,", "0.1",
                                      "fd00::/16,10.1.0.1", "10.1.0.0/33,/,::/0", NULL });
}

bool fuzz_input(void *data, size_t size)
{
    char *list = text_of(data, size);
    bool holds = no_proxy_holds(list, "10.1.0.1") || no_proxy_holds(list, "fd00:1::1");

    assert(!no_proxy_holds(list, "n1"));
    free(list);
    return holds;
}
