/* What the launch finds out on behalf of other libraries. */
#include <errno.h>
#include <sys/socket.h>

#include "launch/agent/bootstrap/interface_lists.h"
#include "launch/agent/bootstrap/subnet_checks.h"
#include "tests/unit/rails_fixture.h"

static bool kernel_ties;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's name. */
int __wrap_setsockopt(int fd, int level, int name, const void *value, socklen_t bytes);

int __wrap_setsockopt(int fd, int level, int name, const void *value, socklen_t bytes)
{
    assert_true(fd >= 0 && level == SOL_SOCKET && name == SO_BINDTODEVICE && value && bytes);
    errno = EPERM;
    return kernel_ties ? 0 : -1;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void lists_are_read_as_their_libraries_read_them(void **state)
{
    static const struct {
        enum interface_reader reader;
        const char *text;
        struct interface_verdict verdict;
    } cases[] = {
        { READER_GLOO, "eth0", { false, -1 } },  { READER_GLOO, "lo", { false, -1 } },
        { READER_GLOO, "", { false, -1 } },      { READER_GLOO, "eth", { true, 0 } },
        { READER_GLOO, "^eth0", { true, 0 } },   { READER_GLOO, "eth0,ib0", { false, 1 } },
        { READER_NCCL, "eth", { false, -1 } },   { READER_NCCL, "=eth", { true, 0 } },
        { READER_NCCL, "^bond", { false, -1 } }, { READER_NCCL, "bond,=eth0", { true, 0 } },
        { READER_NCCL, "ib", { false, 1 } },     { READER_NCCL, "=ib0,eth0:5000", { false, -1 } },
    };
    struct step step = { 0 };

    (void)state;
    interface("eth0", "10.0.0.1/24", 1000);
    interface("ib0", "10.1.0.1/24", 1000);
    step_add_node(&step, 0);
    interface("eth0", "10.0.0.2/24", 1000);
    step_add_node(&step, 1);
    assert_int_equal(step_make_plan(&step), 0);
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        struct interface_verdict verdict =
            interface_list_judge(cases[i].reader, cases[i].text, &step.step_plan.node_map);

        if (verdict.is_unknown != cases[i].verdict.is_unknown ||
            verdict.failing_node != cases[i].verdict.failing_node)
            fail_msg("'%s' is misjudged", cases[i].text);
    }
    step_destroy(&step);
}

static void a_kernel_that_ties_no_socket_is_named_where_that_matters(void **state)
{
    (void)state;
    interface("eth0", "10.0.0.1/24", 25000);
    struct port *shared = interface("eth1", "10.1.0.1/24", 1000);

    for (int i = 0; i < 4; i++) {
        struct error warnings = { "" };

        kernel_ties = i & 1;
        shared->nodeinfo.flags =
            PORT_SHARES_SUBNET | PORT_STRICT_ARP | (i & 2 ? PORT_HAS_LINK_LOCAL : 0);
        subnets_check(&ports, "n0", &warnings);
        if (i == 0)
            assert_non_null(strstr(
                warnings.text, "only Linux 5.7 or later lets gcoll tie a socket to eth1 on n0"));
        else
            assert_string_equal(warnings.text, "");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lists_are_read_as_their_libraries_read_them),
        cmocka_unit_test(a_kernel_that_ties_no_socket_is_named_where_that_matters),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
