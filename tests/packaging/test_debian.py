"""The Debian packages, through the steps of docs/installing.md."""

import json
import shutil
from pathlib import Path

import pytest
from administrator import (
    CLONE,
    SNIPPET,
    assert_hello,
    assert_main_job_runs,
    assert_slurm_runs_without_gcoll,
    attempt,
    clone,
    compile_hello,
    output_of,
    shell,
    site,
)
from cluster import wait_until

NAMES = "gcoll gcoll-slurm libgcoll-dev libgcoll0"
STORE = Path("/var/tmp/debs")
APT = "DEBIAN_FRONTEND=noninteractive apt-get --yes --no-install-recommends"


def build(tree, config, name, revision):
    options = "" if config.getoption("optimise") else "noopt noautodbgsym"
    shell(f"DEB_BUILD_OPTIONS='{options}' make deb REVISION={revision}", tree)
    return Path(shutil.move(tree / "packages", STORE / name))


def field(directory, package, name):
    return shell(f"dpkg-deb --field {directory}/{package}_*.deb {name}").strip()


def installed_versions():
    return set(shell(f"dpkg-query --show --showformat='${{Version}} ' {NAMES}").split())


@pytest.fixture(scope="module")
def new(tree, pytestconfig):
    STORE.mkdir()
    # apt would index all of Debian, and man-db all pages, at each step.
    shell("rm -rf /var/lib/apt/lists/* /var/lib/man-db/auto-update")
    return build(tree, pytestconfig, "new", 2)


@pytest.fixture(scope="module")
def old(new, pytestconfig, flags):
    if commit := pytestconfig.getoption("previous"):
        clone(CLONE.with_name("previous"), flags, commit)
        return build(CLONE.with_name("previous"), pytestconfig, "old", 1)
    (STORE / "old").mkdir()
    for package in NAMES.split():
        shell(
            f"dpkg-deb --raw-extract new/{package}_*.deb {package}\n"
            f"sed -i 's/-2+slurm/-1+slurm/g' {package}/DEBIAN/control\n"
            f"dpkg-deb --build -Znone {package} old",
            STORE,
        )
    return STORE / "old"


@pytest.fixture(autouse=True)
def purged():
    yield
    shell(f"dpkg --purge {NAMES}")


def test_the_main_job_runs_from_the_packages(new):
    shell(f"{APT} install {new}/*.deb")
    assert "/etc/gcoll/gcoll.conf" in shell("dpkg-query --show --showformat='${Conffiles}' gcoll")
    assert SNIPPET.read_text().splitlines()[-1].startswith("optional /usr/lib/")
    with site() as cluster:
        compile_hello(cluster)
        assert "RUNPATH" not in output_of(cluster, "objdump -p hello /usr/bin/gcoll")
        assert "BIND_NOW" not in output_of(cluster, "readelf -d /usr/lib/*/slurm/spank_gcoll.so")
        assert_main_job_runs(cluster)
        output_of(cluster, "cmake -S /usr/share/doc/libgcoll-dev/examples -B examples-build")
        output_of(cluster, "source /usr/share/bash-completion/completions/gcoll; complete -p gcoll")
        findings = json.loads(cluster.run("gcoll doctor --json").stdout)["findings"]
        levels = {f["level"] for f in findings if f["check"] in ("plugstack", "plugin", "helpers")}
        assert levels == {"ok"}, findings
        shell(f"{APT} remove {NAMES}")
        assert SNIPPET.exists()
        assert_slurm_runs_without_gcoll(cluster)


def test_the_library_needs_only_libc(new):
    assert [need.split()[0] for need in field(new, "libgcoll0", "Depends").split(",")] == ["libc6"]
    assert "slurm" not in field(new, "gcoll", "Depends").replace("+slurm", "")


def test_an_upgrade_and_a_rollback_keep_running_steps_and_the_sites_line(old, new):
    shell(f"{APT} install {old}/*.deb")
    edited = SNIPPET.read_text().rstrip() + " report=json\n"
    SNIPPET.write_text(edited)
    with site() as cluster:
        compile_hello(cluster)
        for packages, option in (new, ""), (old, "--allow-downgrades"):
            gate = cluster.work / packages.name
            task = f"touch {gate}.$RANK; until [ -e {gate} ]; do sleep 0.05; done; exec ./hello"
            with cluster.start(f"srun --gcoll -N2 --ntasks-per-node=2 sh -c '{task}'") as step:
                wait_until(lambda at=gate: len(list(at.parent.glob(f"{at.name}.?"))) == 4, "tasks")
                try:
                    shell(f"{APT} install {option} {packages}/*.deb")
                finally:
                    gate.touch()
                output, report = step.communicate(timeout=60)
            assert report.lstrip().startswith("{")
            assert_hello(output)
            assert installed_versions() == {field(packages, "gcoll", "Version")}
            assert SNIPPET.read_text() == edited
            assert_main_job_runs(cluster)


@pytest.mark.parametrize(("version", "allowed"), [("{}.99-1", True), ("99.05.0-1", False)])
def test_slurm_may_be_upgraded_only_within_its_release(new, tmp_path, version, allowed):
    shell(f"dpkg --install {new}/*.deb")
    version = version.format(field(new, "gcoll", "Version").split("+slurm")[1])
    (tmp_path / "slurm" / "DEBIAN").mkdir(parents=True)
    (tmp_path / "slurm" / "DEBIAN" / "control").write_text(
        f"Package: slurm-wlm-basic-plugins\nVersion: {version}\nArchitecture: all\n"
        "Maintainer: Local build <root@localhost>\nDescription: stands for a later Slurm\n"
    )
    shell("dpkg-deb --build slurm", tmp_path)
    # In a copy of dpkg's records and an empty root, so that the real Slurm stays.
    shell("mkdir -p root/var/lib/dpkg/info; cp /var/lib/dpkg/status root/var/lib/dpkg", tmp_path)
    result = attempt("dpkg --root=$PWD/root --install slurm.deb", tmp_path)
    assert (result.returncode == 0) == allowed, result.stdout[-2000:]
    assert ("gcoll-slurm conflicts with" in result.stdout) != allowed
