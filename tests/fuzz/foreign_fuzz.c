/* NCCL's and Open MPI's files of settings. Whatever else a file holds, its last line counts, unless
 * that is a comment. */
#include <stdio.h>

#include "config/foreign_setting.h"
#include "launch/task/resolve.h"
#include "tests/fuzz/fuzz.h"

#define ASYNC_MODEX "pmix_base_async_modex"

void fuzz_seeds(void)
{
    seed_texts((const char *[]){ "NCCL_DEBUG=WARN\nNCCL_SOCKET_IFNAME==ib0,ib1\n",
                                 "# mine\r\nbtl = ^openib\r\n" ASYNC_MODEX " = true\r\n",
                                 ASYNC_MODEX "=0\n" ASYNC_MODEX "\n" ASYNC_MODEX "=", NULL });
}

static bool is_on_with(const char *text, const char *last_line)
{
    char *longer;
    int length = asprintf(&longer, "%s\n%s", text, last_line);

    assert(length > 0);
    bool on = file_sets_async_modex("", file_of(longer, length));

    free(longer);
    return on;
}

bool fuzz_input(void *data, size_t size)
{
    const char *path = file_of(data, size);
    struct word value = foreign_setting("", path, "NCCL_SOCKET_IFNAME");
    char *text = text_of(data, size);

    if (value.start)
        assert(strcasestr(text, "NCCL_SOCKET_IFNAME") && !memchr(value.start, '\n', value.length) &&
               memmem(data, size, value.start, value.length));
    bool on = file_sets_async_modex("", path);

    assert(is_on_with(text, "# " ASYNC_MODEX " = 1") == on);
    assert(is_on_with(text, ASYNC_MODEX " = 1\r\n") && !is_on_with(text, ASYNC_MODEX "=false"));
    free(text);
    return on || value.start;
}
