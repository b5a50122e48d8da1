"""The clone and the tarball."""

from administrator import assert_main_job_runs, compile_hello, shell, site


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


def test_distcheck_passes(tree, flags):
    """It builds every test, and runs a few: tests/run has run them all."""
    output = shell(
        f"make -j$(nproc) distcheck DISTCHECK_CONFIGURE_FLAGS='{flags}' "
        "TESTS=tests/unit/mesh_test PYTEST_FLAGS='-k \"test_installation or test_manual.py\"'",
        tree,
    )
    assert "archives ready for distribution" in output
