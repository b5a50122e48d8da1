"""The RPMs. rpm on Debian knows nothing of what is installed, so a stand-in plays Slurm."""

import shutil
from pathlib import Path

import pytest
from administrator import SNIPPET, assert_main_job_runs, attempt, compile_hello, shell, site

STORE = Path("/var/tmp/rpms")


@pytest.fixture(scope="module")
def rpms(tree, flags):
    shell(f"{flags} make rpm RPM_FLAGS=--nodeps", tree)
    shutil.move(tree / "packages", STORE)
    shell("rm *.src.rpm", STORE)
    return STORE


def requirements(rpms, package):
    listing = shell(f"rpm --query --requires --package {rpms}/{package}-[0-9]*.rpm")
    return [line for line in listing.splitlines() if not line.startswith("rpmlib(")]


def test_the_library_needs_only_libc(rpms):
    libraries = {line.split(".so")[0] for line in requirements(rpms, "gcoll-libs") if ".so" in line}
    assert {name for name in libraries if not name.startswith("ld-linux")} == {"libc"}


def test_the_plugin_goes_only_with_its_release_of_slurm(rpms, tree, tmp_path):
    release = shell("etc/slurm-release", tree).strip()
    for version, allowed in (f"{release}.99", True), ("99.05.0", False), ("20.11.9", False):
        (tmp_path / "slurm.spec").write_text(
            f"Name: slurm\nVersion: {version}\nRelease: 1\nSummary: stand-in\nLicense: none\n"
            "%description\n%files\n"
        )
        shell(f"rpmbuild -bb --define '_topdir {tmp_path}' slurm.spec", tmp_path)
        both = f"{tmp_path}/RPMS/*/slurm-{version}-*.rpm {rpms}/gcoll-slurm-*.rpm"
        complaints = attempt(f"rpm --install --test {both}").stdout
        assert "Failed dependencies" in complaints
        assert ("\tslurm >= " not in complaints) == allowed, complaints


def test_the_main_job_runs_from_the_packages(rpms):
    # Red Hat's loader and pkg-config look there by themselves.
    shell("echo /usr/lib64 >/etc/ld.so.conf.d/rpm.conf")
    shell("ln -s /usr/lib64/pkgconfig/gcoll.pc /usr/share/pkgconfig")
    shell(f"rpm --install --nodeps {rpms}/*.rpm")
    try:
        assert "RUNPATH" not in shell("objdump -p /usr/bin/gcoll")
        with site() as cluster:
            compile_hello(cluster)
            assert_main_job_runs(cluster)
    finally:
        shell("rpm --erase --nodeps gcoll gcoll-devel gcoll-libs gcoll-slurm")
        shell("rm /etc/ld.so.conf.d/rpm.conf /usr/share/pkgconfig/gcoll.pc")
    assert not SNIPPET.exists()
