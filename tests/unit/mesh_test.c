#include "proto/mesh.h"
#include "step_fixture.h"

static struct mesh mesh_of(const char *text)
{
    struct error error;
    struct mesh mesh;

    assert_int_equal(mesh_parse(text, &mesh, &error), 0);
    return mesh;
}

static void bad_meshes_say_what_is_wrong(void **state)
{
    static const char *const cases[][2] = {
        { "dp", "has no size" },
        { "dp=", "must be '*' or a number" },
        { "dp=0", "must be '*' or a number" },
        { "dp=-2", "must be '*' or a number" },
        { "dp=99999999999999999999", "must be '*' or a number" },
        { "=2", "is no axis name" },
        { "a+b=2", "is no axis name" },
        { "abcdefghijklmnopqrstuvwxyzabcdef=2", "is no axis name" },
        { "World=2", "prebuilt" },
        { "dp=2,DP=2", "named twice" },
        { "a=*,b=*", "only one size" },
        { "a=1,b=1,c=1,d=1,e=1,f=1,g=1,h=1,i=1", "at most 8 axes" },
    };
    struct error error;
    struct mesh mesh;

    (void)state;
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        assert_int_equal(mesh_parse(cases[i][0], &mesh, &error), -1);
        assert_says(&error, cases[i][1]);
    }
}

static void a_mesh_fits_only_its_task_count(void **state)
{
    struct mesh open = mesh_of(" dp = * , tp=4,"), fixed = mesh_of("a=2,b=3");
    struct mesh vast = mesh_of("a=65536,b=65536,c=65536,d=65536,e=*");
    struct error error;

    (void)state;
    assert_int_equal(mesh_fit(&open, 2, &error), -1);
    assert_int_equal(mesh_fit(&open, 10, &error), -1);
    assert_says(&error, "dp=*,tp=4 needs a multiple of 4 tasks, but the step has 10");
    assert_int_equal(mesh_fit(&open, 12, &error), 0);
    assert_int_equal(open.axes[0].size, 3);
    assert_int_equal(mesh_fit(&fixed, 12, &error), -1);
    assert_int_equal(mesh_fit(&fixed, 6, &error), 0);
    assert_int_equal(mesh_fit(&vast, 4, &error), -1);
}

static void axes_join_in_any_order_and_the_last_varies_fastest(void **state)
{
    struct mesh mesh = mesh_of("dp=2,pp=3,tp=2");
    const int of_rank_9[] = { 2, 3, 8, 9 };
    unsigned axes = mesh_find(&mesh, "tp+dp");

    (void)state;
    assert_int_equal(axes, mesh_find(&mesh, "dp+tp"));
    assert_int_equal(mesh_group_size(&mesh, axes), 4);
    for (int i = 0; i < 4; i++)
        assert_int_equal(mesh_group_member(&mesh, axes, 9, i), of_rank_9[i]);
    assert_int_equal(mesh_find(&mesh, "dp+"), 0);
    assert_int_equal(mesh_find(&mesh, "dp+dp"), 0);
    assert_int_equal(mesh_find(&mesh, ""), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_meshes_say_what_is_wrong),
        cmocka_unit_test(a_mesh_fits_only_its_task_count),
        cmocka_unit_test(axes_join_in_any_order_and_the_last_varies_fastest),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
