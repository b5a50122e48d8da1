"""Automake's own check of the tarball."""

from administrator import shell


def test_distcheck_passes(tree, flags):
    """It builds every test, and runs a few: tests/run has run them all."""
    output = shell(
        f"make -j$(nproc) distcheck DISTCHECK_CONFIGURE_FLAGS='{flags}' "
        "TESTS=tests/unit/mesh_test PYTEST_FLAGS='-k \"test_installation or test_manual.py\"'",
        tree,
    )
    assert "archives ready for distribution" in output
