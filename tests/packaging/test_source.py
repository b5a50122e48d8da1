"""The clone and the tarball. With `make deb`, which builds the tarball in a folder of its own and
installs it under DESTDIR, these check what `make distcheck` does, without a further build."""

from administrator import assert_main_job_runs, compile_hello, shell, site

# What autoreconf writes, and `make distclean` rightly leaves.
KEPT = {"Makefile.in", "aclocal.m4", "autom4te.cache", "build-aux", "configure", "m4"}


def test_the_main_job_runs_from_make_install(tree, installed):
    with site() as cluster:
        compile_hello(cluster)
        assert_main_job_runs(cluster)
    assert shell("git status --porcelain", tree) == ""


def test_the_tarball_has_every_file_of_the_clone(tree):
    shell("make dist", tree)
    shipped = {name.split("/", 1)[1] for name in shell("tar -tf gcoll-*.tar.gz", tree).split()}
    tracked = set(shell("git ls-files ':!.*' ':!ruff.toml'", tree).split())
    assert tracked - shipped == set()


def test_distclean_removes_all_that_was_built(tree, tmp_path):
    """In a copy, because other tests need the build."""
    shell("make -j$(nproc) all tests/unit/mesh_test; tests/unit/mesh_test", tree)
    shell(f"cp -a {tree}/. .; rm -f gcoll-*.tar.gz; make distclean", tmp_path)
    left = shell("git ls-files --others", tmp_path).split()
    assert [name for name in left if name.split("/")[0] not in KEPT] == []
