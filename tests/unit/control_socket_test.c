/* Whatever the agent does, the launcher's calls return. An alarm ends a test that hangs. */
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launch/task/task_start.h"
#include "step_fixture.h"

enum {
    HANG_SECONDS = 30
};

/* Returns the agent's end. */
static int sockets_open(struct agent_sockets *sockets)
{
    struct error error;

    alarm(HANG_SECONDS);
    assert_int_equal(agent_sockets_open(sockets, &error), 0);
    struct descriptors taken = agent_sockets_take(sockets);

    assert_int_equal(taken.count, 2);
    close(taken.fds[0]);
    return taken.fds[1];
}

static void an_agent_that_does_not_read_is_waited_for_once(void **state)
{
    struct agent_sockets sockets;
    struct task_exit report;
    int agent = sockets_open(&sockets);

    (void)state;
    for (uint32_t local = 0; local < MAX_LOCAL_TASKS; local++)
        agent_sockets_report_exit(&sockets, local, 9);
    for (uint32_t local = 0; recv(agent, &report, sizeof(report), MSG_DONTWAIT) > 0; local++)
        assert_int_equal(report.local, local);
    agent_sockets_report_exit(&sockets, 0, 7);
    assert_int_equal(recv(agent, &report, sizeof(report), MSG_DONTWAIT), sizeof(report));
    assert_int_equal(report.status, 7);
    agent_sockets_close(&sockets, AGENT_DELIVERY_LIMIT_MS);
    close(agent);
}

static void endless_heartbeats_do_not_hold_the_launcher(void **state)
{
    struct agent_sockets sockets;
    int agent = sockets_open(&sockets), status = -1;
    pid_t pid = fork();

    (void)state;
    if (pid == 0) {
        close(sockets.control_socket);
        while (send(agent, "", 1, MSG_NOSIGNAL) > 0)
            usleep(1000);
        _exit(0);
    }
    close(agent);
    agent_sockets_close(&sockets, 50);
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, 0);
}

static void an_agent_that_stalls_for_seconds_may_still_finish(void **state)
{
    struct agent_sockets sockets;
    int agent = sockets_open(&sockets);
    pid_t pid = fork();

    (void)state;
    if (pid == 0) {
        sleep(3);
        _exit(send(agent, "late", 4, MSG_NOSIGNAL) != 4);
    }
    close(agent);
    agent_sockets_close(&sockets, AGENT_DELIVERY_LIMIT_MS);
    assert_string_equal(sockets.outcome, "late");
    assert_int_equal(waitpid(pid, NULL, 0), pid);
}

static void a_failure_is_held_back_until_the_profile_is_written(void **state)
{
    struct agent_sockets sockets;
    struct task_exit report;
    int agent = sockets_open(&sockets);

    (void)state;
    assert_int_equal(send(agent, (char[]){ '\0', PROFILE_IS_DUE }, 2, 0), 2);
    pid_t pid = fork();

    if (pid == 0) {
        recv(agent, &report, sizeof(report), 0);
        usleep(50000);
        send(agent, "late", 4, 0);
        _exit(send(agent, (char[]){ '\0', PROFILE_IS_WRITTEN }, 2, 0) != 2);
    }
    agent_sockets_report_exit(&sockets, 0, 9);
    assert_string_equal(sockets.outcome, "late");
    assert_false(sockets.profile_is_due);
    assert_int_equal(waitpid(pid, NULL, 0), pid);
    close(agent);
    agent_sockets_close(&sockets, AGENT_DELIVERY_LIMIT_MS);
}

static void a_dead_agent_raises_no_signal(void **state)
{
    struct agent_sockets sockets;

    (void)state;
    close(sockets_open(&sockets));
    agent_sockets_report_exit(&sockets, 0, 0);
    agent_sockets_close(&sockets, AGENT_DELIVERY_LIMIT_MS);
    agent_sockets_close(&sockets, AGENT_DELIVERY_LIMIT_MS);
    assert_int_equal(sockets.control_socket, -1);
}

/* The child stands for a hook under contain_spank. */
static void tasks_are_refused_once_the_first_has_ended_without_an_agent(void **state)
{
    struct agent_sockets sockets;
    struct error error;

    (void)state;
    assert_int_equal(agent_sockets_open(&sockets, &error), 0);
    int early = agent_socket_connect(sockets.name);
    pid_t pid = fork();

    if (pid == 0) {
        agent_sockets_report_exit(&sockets, 0, 1);
        _exit(0);
    }
    assert_int_equal(waitpid(pid, NULL, 0), pid);
    assert_true(early >= 0);
    assert_int_equal(agent_socket_connect(sockets.name), -1);
    close(early);
    agent_sockets_close(&sockets, AGENT_DELIVERY_LIMIT_MS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_agent_that_does_not_read_is_waited_for_once),
        cmocka_unit_test(endless_heartbeats_do_not_hold_the_launcher),
        cmocka_unit_test(an_agent_that_stalls_for_seconds_may_still_finish),
        cmocka_unit_test(a_failure_is_held_back_until_the_profile_is_written),
        cmocka_unit_test(a_dead_agent_raises_no_signal),
        cmocka_unit_test(tasks_are_refused_once_the_first_has_ended_without_an_agent),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
