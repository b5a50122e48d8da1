/* The agent's memory of users' files: one look at each path, and each path by itself. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "launch/agent/bootstrap/user_files.h"
#include "tests/unit/step_fixture.h"
#include "util/loop.h"

void fatal(const char *action)
{
    perror(action);
    abort();
}

static void file_write(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");

    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static void each_path_keeps_its_first_answer(void **state)
{
    char folder[] = "/tmp/user-files-XXXXXX";
    struct user_files files = { 0 };

    (void)state;
    assert_non_null(mkdtemp(folder));
    assert_int_equal(chdir(folder), 0);
    file_write("a.conf", "A=1\n");
    file_write("b.conf", "# A=1\nB=1\n");
    for (int look = 0; look < 2; look++) {
        assert_true(user_file_sets(&files, "a", ".conf", "A"));
        assert_false(user_file_sets(&files, "b", ".conf", "A"));
        assert_true(user_file_sets(&files, "b", ".conf", "B"));
        assert_false(user_file_exists(&files, "c", ".conf"));
        assert_false(user_file_exists(&files, NULL, "a.conf"));
        assert_true(user_file_exists(&files, folder, ""));
        unlink("a.conf");
        unlink("b.conf");
        file_write("c.conf", "C=1\n");
    }
    user_files_forget(&files);
    assert_true(user_file_sets(&files, "c", ".conf", "C"));
    user_files_forget(&files);
    assert_int_equal(unlink("c.conf") | rmdir(folder), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(each_path_keeps_its_first_answer) };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
