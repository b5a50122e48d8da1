/* A line of the log is one write, because the workers of a task share a pipe. */
#include <sys/socket.h>
#include <unistd.h>

#include "tests/unit/step_fixture.h"
#include "util/log.h"

static void a_long_line_is_one_write(void **state)
{
    const struct log log = { LEVEL_INFO, "rank 0" };
    int ends[2], saved = dup(STDERR_FILENO);
    char line[2048];

    (void)state;
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends), 0);
    dup2(ends[1], STDERR_FILENO);
    log_write(&log, LEVEL_WARN, "%1000s", "");
    log_write(&log, LEVEL_INFO, "%1000s", "");
    dup2(saved, STDERR_FILENO);
    assert_int_equal(read(ends[0], line, sizeof(line)), strlen("gcoll: warning: \n") + 1000);
    assert_int_equal(read(ends[0], line, sizeof(line)), strlen("gcoll: info: rank 0: \n") + 1000);
    close(saved);
    close(ends[0]);
    close(ends[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(a_long_line_is_one_write) };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
