/* NAME=VALUE as a flag, a variable and an argument in plugstack.conf, and what is made of it. */
#include "algo/algorithm.h"
#include "config/duration.h"
#include "config/plugstack_args.h"
#include "config/rail_filter.h"
#include "config/site.h"
#include "config/typos.h"
#include "tests/fuzz/fuzz.h"

void fuzz_seeds(void)
{
    for (const struct setting *each = setting_table; each < setting_table + SETTING_COUNT; each++) {
        seed_append(each->name, strlen(each->name));
        seed_append("=", 1);
        seed_append(each->initial, strlen(each->initial));
        seed_end();
    }
    seed_texts((const char *[]){
        "mesh=dp=*, tp=4,pp=2", "mesh=a=1,b=2,c=3,d=4,e=1,f=1,g=1,h=1",
        "rails=eth0,10.1.0.0/16,^fd00::/64,ib*", "algorithm=ring,allreduce:ring", "timeout=1.5m",
        "collective_timeout=250ms", "transport=ofi:cxi", "export=all,OMP_NUM_THREADS",
        "nccl-prebuild=world,tp+dp", "partition-key=0x8001", "traffic-class=106", "report='json'",
        "default=on", "disable", "partitions=debug, gpu", "ports=50000-50999", "default_timeout=5s",
        "default-bind=cores", NULL });
    seed_texts((const char *[]){ "timeout=1-02:03:04.5", "timeout=1 h 30min", "mesh=dp=-1,tp=2",
                                 "transport=efa", "rails=mlx5_[0,2-3]:1 rdmap ^=eth? 10.0.0.0 / 8",
                                 "GCOLL_PEER_TIMOUT=5", "--gcoll-report=json", NULL });
}

static void mesh_use(struct mesh mesh, const char *name)
{
    enum {
        TASKS = 24
    };
    struct error error;

    if (mesh.axis_count == 0 || mesh_fit(&mesh, TASKS, &error) < 0)
        return;
    unsigned axes = mesh_find(&mesh, name) | 1;

    assert(mesh_group_size(&mesh, ~0U) == TASKS);
    for (int i = 0; i < mesh_group_size(&mesh, axes); i++)
        assert((unsigned)mesh_group_member(&mesh, axes, TASKS - 1, i) < TASKS);
}

/* A time that is read gives the same again when it is written in milliseconds. */
static void duration_use(const char *text)
{
    uint32_t ms, again;
    char written[32];

    if (!duration_parse(text, &ms))
        return;
    snprintf(written, sizeof(written), "%ums", ms);
    assert(duration_parse(written, &again) && again == ms);
}

bool fuzz_input(void *data, size_t size)
{
    char *text = text_of(data, size);
    const char *value = strchr(text, '=') ? strchr(text, '=') + 1 : text;
    struct settings settings;
    struct site_policy policy;
    struct rail_filter filter;
    uint64_t override;
    struct error error = { "" };

    settings_init(&settings);
    bool valid = policy_read(&policy, 1, &text, &error) == 0 &&
                 site_argument_apply(&settings, word_of(text), &error) == 0;

    assert(valid || error.text[0]);
    assert(rail_filter_parse(settings.rails, &filter, &error) == 0);
    for (int i = 0; i < filter.count; i++) {
        assert(filter.terms[i].text.length > 0 && !rail_term_names(&filter.terms[i], ""));
        rail_term_names(&filter.terms[i], "mlx5_10:1");
        rail_term_begins(&filter.terms[i], "mlx5_10:1");
    }
    mesh_use(settings.mesh, value);
    duration_use(value);
    variable_is_misspelt(text, &error);
    detached_value_check(text, value, &error);
    detached_value_check("--gcoll-mpi", value, &error);
    policy.by_default = true;
    policy_covers(&policy, "gpu");
    override_parse("GCOLL_ALGORITHM", value, &override, &error);
    for (int i = 0; i < SETTING_COUNT; i++)
        setting_apply(&settings, &setting_table[i], "a flag", value, &error);
    free(text);
    return valid;
}
