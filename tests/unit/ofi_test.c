/* The libfabric module on doubles of providers that need hardware. Each double aborts where its
 * provider does: EFA's at an error that belongs to no operation, unless an event queue is bound. */
#include <errno.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdlib.h>

#include "tests/unit/step_fixture.h"
#include "transport/rdma/fabric_driver.h"

extern const struct fabric_driver gcoll_fabric_driver;

static struct {
    const char *name, *domain_name;
    int poll_errno; /* the next poll meets this error, outside any operation */

    uint32_t version;
    const char *match_mode, *fork_safe; /* as it found them when it was loaded */
    size_t send_entries, receive_entries;
    int objects, events, event_errno;
    bool has_event_queue, is_enabled;
} provider;

static const struct table_port port = { "p", "rdmap0s6", "", .number = 1 };
static struct error error;

static int object_close(struct fid *object)
{
    (void)object;
    provider.objects--;
    return 0;
}

static int endpoint_bind(struct fid *endpoint, struct fid *other, uint64_t flags)
{
    (void)endpoint;
    (void)flags;
    if (provider.is_enabled)
        return -FI_EOPBADSTATE;
    provider.has_event_queue |= other->fclass == FI_CLASS_EQ;
    return 0;
}

static int endpoint_control(struct fid *endpoint, int command, void *argument)
{
    assert_true(endpoint && command == FI_ENABLE && !argument);
    provider.is_enabled = true;
    return 0;
}

static struct fi_ops base_ops = { .close = object_close,
                                  .bind = endpoint_bind,
                                  .control = endpoint_control };

static ssize_t completions_read(struct fid_cq *queue, void *entries, size_t count)
{
    assert_true(queue && entries && count > 0);
    if (provider.poll_errno && !provider.has_event_queue)
        abort();
    if (provider.poll_errno) {
        provider.events++;
        provider.event_errno = provider.poll_errno;
    }
    provider.poll_errno = 0;
    return -FI_EAGAIN;
}

static ssize_t event_read(struct fid_eq *queue, struct fi_eq_err_entry *entry, uint64_t flags)
{
    assert_true(queue && !flags && !entry->err_data_size);
    if (provider.events == 0)
        return -FI_EAGAIN;
    provider.events--;
    /* As there, the number may be negative. */
    *entry = (struct fi_eq_err_entry){ .err = -provider.event_errno };
    return sizeof(*entry);
}

static int addresses_open(struct fid_domain *domain, struct fi_av_attr *attributes,
                          struct fid_av **made, void *context)
{
    static struct fid_av addresses = { .fid = { FI_CLASS_AV, .ops = &base_ops } };

    assert_true(domain && attributes && !context && ++provider.objects);
    *made = &addresses;
    return 0;
}

static int completions_open(struct fid_domain *domain, struct fi_cq_attr *attributes,
                            struct fid_cq **made, void *context)
{
    static struct fi_ops_cq ops = { .read = completions_read };
    static struct fid_cq completions = { { FI_CLASS_CQ, .ops = &base_ops }, .ops = &ops };

    assert_true(domain && attributes && !context && ++provider.objects);
    *made = &completions;
    return 0;
}

static int endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **made,
                         void *context)
{
    static struct fid_ep endpoint = { .fid = { FI_CLASS_EP, .ops = &base_ops } };

    assert_true(domain && !context && ++provider.objects);
    provider.send_entries = info->tx_attr->size;
    provider.receive_entries = info->rx_attr->size;
    provider.is_enabled = provider.has_event_queue = false;
    *made = &endpoint;
    return 0;
}

static int domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **made,
                       void *context)
{
    static struct fi_ops_domain ops = { .av_open = addresses_open,
                                        .cq_open = completions_open,
                                        .endpoint = endpoint_open };
    static struct fid_domain domain = { { FI_CLASS_DOMAIN, .ops = &base_ops }, .ops = &ops };

    assert_true(fabric && info && !context && ++provider.objects);
    *made = &domain;
    return 0;
}

static int events_open(struct fid_fabric *fabric, struct fi_eq_attr *attributes,
                       struct fid_eq **made, void *context)
{
    static struct fi_ops_eq ops = { .readerr = event_read };
    static struct fid_eq events = { { FI_CLASS_EQ, .ops = &base_ops }, .ops = &ops };

    assert_true(fabric && attributes && !context && ++provider.objects);
    *made = &events;
    return 0;
}

/* These three take the place of libfabric's. */
uint32_t fi_version(void)
{
    return FI_VERSION(2, 6);
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    static struct fi_ops_fabric ops = { .domain = domain_open, .eq_open = events_open };
    static struct fid_fabric made = { { FI_CLASS_FABRIC, .ops = &base_ops }, .ops = &ops };

    assert_true(attr && !context && ++provider.objects);
    *fabric = &made;
    return 0;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **info)
{
    const char *huge = getenv("FI_EFA_USE_HUGE_PAGE");

    assert_true(!node && !service && !flags && hints);
    if (getenv("FI_EFA_MTU_SIZE") || (getenv("FI_EFA_FORK_SAFE") && huge && *huge != '0'))
        abort();
    provider.version = version;
    provider.match_mode = getenv("FI_CXI_RX_MATCH_MODE");
    provider.fork_safe = getenv("FI_EFA_FORK_SAFE");
    assert_non_null(*info = fi_allocinfo());
    (*info)->fabric_attr->prov_name = strdup(provider.name);
    (*info)->domain_attr->name = strdup(provider.domain_name);
    (*info)->ep_attr->max_msg_size = SIZE_MAX;
    (*info)->tx_attr->size = 4096;
    (*info)->rx_attr->size = 8192;
    return 0;
}

/* A NIC is never closed. */
static struct nic *nic_open(const char *wanted)
{
    static struct nic *volatile kept[32];
    static struct table_fabric plan;
    static int count;

    strncpy(plan.provider, wanted, sizeof(plan.provider) - 1);
    return kept[count++] = gcoll_fabric_driver.open(&port, &plan, &error);
}

static int reset(void **state)
{
    (void)state;
    memset(&provider, 0, sizeof(provider));
    provider.name = "efa";
    provider.domain_name = "rdmap0s6-rdm";
    return unsetenv("FI_EFA_FORK_SAFE") | unsetenv("FI_EFA_RX_SIZE") | unsetenv("FI_EFA_MTU_SIZE") |
           unsetenv("FI_CXI_RX_MATCH_MODE");
}

static void efa_that_cannot_lock_its_buffers_does_not_open(void **state)
{
    (void)state;
    provider.poll_errno = ENOMEM;
    assert_null(nic_open("efa"));
    assert_int_equal(errno, ENOMEM);
    assert_says(&error, "its first poll failed (Cannot allocate memory)");
    assert_int_equal(provider.objects, 0);
}

static void efas_later_errors_are_taken_and_told(void **state)
{
    struct nic *nic = nic_open("efa");
    struct work *finished[1];

    (void)state;
    for (int poll = 0; poll < 1000; poll++) {
        provider.poll_errno = poll < 500 ? EHOSTUNREACH : 0;
        assert_int_equal(gcoll_fabric_driver.poll(nic, finished, 1), 0);
    }
    assert_int_equal(provider.events, 0);
    assert_string_equal(nic->fault, strerror(EHOSTUNREACH));
}

static void efa_gets_short_queues_unless_the_user_sizes_them(void **state)
{
    (void)state;
    setenv("FI_EFA_RX_SIZE", "8192", 1);
    assert_non_null(nic_open("efa"));
    assert_true(provider.send_entries == 1024 && provider.receive_entries == 8192);
    assert_true(FI_VERSION_GE(provider.version, FI_VERSION(1, 18)));
}

static void efa_is_not_loaded_with_variables_at_which_it_aborts(void **state)
{
    (void)state;
    setenv("FI_EFA_USE_HUGE_PAGE", "1", 1);
    assert_non_null(nic_open("efa"));
    setenv("FI_EFA_USE_HUGE_PAGE", "0", 1);
    assert_non_null(nic_open("efa"));
    assert_string_equal(provider.fork_safe, "1");
    unsetenv("FI_EFA_USE_HUGE_PAGE");
    setenv("FI_EFA_MTU_SIZE", "8192", 1);
    assert_null(nic_open("efa"));
    assert_says(&error, "FI_EFA_MTU_SIZE is set; unset it");
}

static void slingshot_matches_in_hybrid_mode_unless_the_user_chooses(void **state)
{
    (void)state;
    provider.name = "cxi";
    assert_non_null(nic_open("cxi"));
    assert_string_equal(provider.match_mode, "hybrid");
    assert_null(provider.fork_safe);
    setenv("FI_CXI_RX_MATCH_MODE", "software", 1);
    assert_non_null(nic_open("cxi"));
    assert_string_equal(provider.match_mode, "software");
}

static void verbs_under_rxd_is_taken_only_by_name(void **state)
{
    (void)state;
    provider.name = "verbs;ofi_rxd";
    provider.domain_name = "rdmap0s6-dgram";
    assert_null(nic_open("verbs"));
    assert_says(&error, "set up IPoIB, or use --gcoll-transport=verbs");
    assert_non_null(nic_open("verbs;ofi_rxd"));
}

static void opx_finds_an_adapter_by_its_number(void **state)
{
    static const struct table_port adapter = { "p", "hfi1_1", "0000:18:00.0", .number = 1 };
    static const struct table_fabric plan = { .provider = "opx" };
    static struct nic *volatile kept;

    (void)state;
    provider.name = "opx";
    provider.domain_name = "ib0";
    assert_null(gcoll_fabric_driver.open(&adapter, &plan, &error));
    provider.domain_name = "ib1";
    kept = gcoll_fabric_driver.open(&adapter, &plan, &error);
    assert_non_null(kept);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(efa_that_cannot_lock_its_buffers_does_not_open, reset),
        cmocka_unit_test_setup(efas_later_errors_are_taken_and_told, reset),
        cmocka_unit_test_setup(efa_gets_short_queues_unless_the_user_sizes_them, reset),
        cmocka_unit_test_setup(efa_is_not_loaded_with_variables_at_which_it_aborts, reset),
        cmocka_unit_test_setup(slingshot_matches_in_hybrid_mode_unless_the_user_chooses, reset),
        cmocka_unit_test_setup(opx_finds_an_adapter_by_its_number, reset),
        cmocka_unit_test_setup(verbs_under_rxd_is_taken_only_by_name, reset),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
