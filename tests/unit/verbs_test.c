/* The verbs module on devices that offer less than others, with a double of libibverbs. */
#include <errno.h>
#include <sys/socket.h>

#include "tests/unit/step_fixture.h"
#include "tests/unit/verbs_double.h"
#include "transport/rdma/fabric_driver.h"

extern const struct fabric_driver gcoll_fabric_driver;

static const struct fabric_driver *const driver = &gcoll_fabric_driver;
static const struct table_port port = { "p", "nic0", "", 1, AF_INET, .address = { 10, 1, 0, 1 } };
static struct table_fabric plan;
static struct error error;
static struct fabric_address address;
static char buffer[256];

/* A NIC is never closed. */
static struct nic *nic_open(void)
{
    static struct nic *volatile kept[32];
    static int count;

    return kept[count++] = driver->open(&port, &plan, &error);
}

static struct connection *connection_open(struct nic *nic)
{
    struct connection *connection = driver->prepare(nic, &address, &error);

    assert_non_null(connection);
    assert_int_equal(driver->connect(connection, &address, &error), 0);
    return connection;
}

static int reset(void **state)
{
    (void)state;
    device = (struct verbs_double){ true, .max_inline = 1024, .max_completions = 1 << 20,
                                    .partition_keys = { 0x7fff, 0x8001, 0x8002 } };
    memset(&plan, 0, sizeof(plan));
    return 0;
}

static void a_queue_pair_sends_inline_what_the_device_allows(void **state)
{
    static const uint32_t limits[][2] = { { 1024, 220 }, { 101, 96 }, { 96, 96 }, { 0, 0 } };

    (void)state;
    for (size_t i = 0; i < sizeof(limits) / sizeof(limits[0]); i++) {
        device.max_inline = limits[i][0];
        struct nic *nic = nic_open();
        struct region *region = driver->pin(nic, buffer, sizeof(buffer), REGION_SENT);

        errno = ENOENT;
        struct connection *connection = connection_open(nic);

        for (size_t bytes = 1; bytes <= sizeof(buffer); bytes++) {
            driver->send(connection, NULL, (struct sge){ buffer, bytes, region });
            assert_int_equal(device.send_flags, bytes <= limits[i][1] ? IBV_SEND_INLINE : 0);
        }
        driver->release_connection(connection);
        driver->unpin(region);
    }
}

static void a_passing_failure_is_named_and_costs_no_inline_data(void **state)
{
    struct nic *nic = nic_open();
    struct region *region = driver->pin(nic, buffer, sizeof(buffer), REGION_SENT);

    (void)state;
    device.queue_pair_errno = ENOMEM;
    assert_null(driver->prepare(nic, &address, &error));
    assert_says(&error, "ibv_create_qp failed (Cannot allocate memory)");
    device.queue_pair_errno = 0;
    struct connection *connection = connection_open(nic);

    driver->send(connection, NULL, (struct sge){ buffer, 220, region });
    assert_int_equal(device.send_flags, IBV_SEND_INLINE);
    driver->release_connection(connection);
    driver->unpin(region);
}

static void without_a_shared_queue_each_connection_takes_receives(void **state)
{
    struct connection *connections[3];

    (void)state;
    device.lacks_shared_queue = true;
    device.max_completions = FABRIC_NIC_DEPTH + 3 * 16;
    struct nic *nic = nic_open();
    struct sge sge = { buffer, 8, driver->pin(nic, buffer, sizeof(buffer), REGION_FILLED) };

    assert_true(nic->receive_count == 0 && nic->connection_receive_count == 16);
    assert_int_equal(device.access, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING);
    for (int i = 0; i < 3; i++) {
        assert_non_null(connections[i] = driver->prepare(nic, &address, &error));
        for (int receive = 0; receive < nic->connection_receive_count; receive++)
            assert_int_equal(driver->receive_on(connections[i], NULL, sge), 0);
    }
    assert_null(driver->prepare(nic, &address, &error));
    assert_int_equal(errno, ENETDOWN);
    for (int i = 0; i < 3; i++)
        driver->release_connection(connections[i]);
    driver->release_connection(connection_open(nic));
    driver->unpin(sge.region);
}

static void class_level_and_partition_reach_the_queue_pair(void **state)
{
    (void)state;
    plan.traffic_class = 106;
    plan.service_level = 3;
    plan.partition_key = 0x8002;
    driver->release_connection(connection_open(nic_open()));
    assert_true(device.path.grh.traffic_class == 106 && device.path.sl == 3);
    assert_int_equal(device.partition_index, 0);
    device.is_roce = false;
    driver->release_connection(connection_open(nic_open()));
    assert_true(device.partition_index == 2 && device.path.sl == 3);
}

static void a_nic_that_does_not_open_says_why_and_leaves_nothing(void **state)
{
    (void)state;
    device.is_roce = false;
    plan.partition_key = 0x8003;
    assert_null(nic_open());
    assert_string_equal(error.text, "it is not in partition 0x8003; set partition-key to auto or "
                                    "0x7fff or 0x8001 or 0x8002");
    plan.partition_key = 0;
    device.max_completions = 64;
    assert_null(nic_open());
    assert_says(&error, "ibv_create_cq failed");
    assert_int_equal(device.objects, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_queue_pair_sends_inline_what_the_device_allows, reset),
        cmocka_unit_test_setup(a_passing_failure_is_named_and_costs_no_inline_data, reset),
        cmocka_unit_test_setup(without_a_shared_queue_each_connection_takes_receives, reset),
        cmocka_unit_test_setup(class_level_and_partition_reach_the_queue_pair, reset),
        cmocka_unit_test_setup(a_nic_that_does_not_open_says_why_and_leaves_nothing, reset),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
