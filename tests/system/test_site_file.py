"""gcoll.conf, under Slurm and under `gcoll run`."""

import subprocess
from pathlib import Path

import pytest
from steps import output_of, sentences_of

SHOW = "sh -c 'echo ${RANK:-unset}'"


@pytest.fixture
def site(cluster):
    yield cluster
    cluster.set_gcoll_conf(None)


def test_each_source_overrides_the_one_before(site):
    def rank(flags="", **variables):
        return output_of(site.run(f"srun --gcoll {flags} {SHOW}", variables)).strip()

    assert rank() == "0"
    site.set_gcoll_conf("\ufeff[gcoll]\r\n  Export = 'none' # ours\r\n")
    assert rank() == "unset"
    site.set_plugstack(site.plugstack_line(arguments="export=standard"))
    assert rank() == "0"
    assert rank(GCOLL_EXPORT="none") == "unset"


def test_gcoll_run_reads_it_and_flags_win(site):
    site.set_gcoll_conf("report = json")
    assert site.run("gcoll run -n 1 true").stderr.startswith("{")
    assert site.run("gcoll run --report=off -n 1 true").stderr == ""


def test_a_fault_names_node_file_and_line_and_spares_other_steps(site):
    site.set_gcoll_conf("# ours\nbind = sockets\n", ["n2"])
    assert sentences_of(site.run("srun --gcoll -w n2 true")) == [
        f"on node n2, {site.site_directory}/gcoll.conf:2: bind=sockets is not valid: "
        "use auto, none, numa or cores"
    ]
    output_of(site.run("srun -w n2 true"))
    output_of(site.run("srun --gcoll -w n1 true"))


def test_under_the_site_default_a_fault_is_one_warning(site):
    site.set_gcoll_conf("bind = sockets")
    site.set_plugstack(site.plugstack_line(arguments="default=on"))
    result = site.run("srun -n2 -N1 echo ran")
    assert output_of(result) == "ran\nran\n"
    assert result.stderr.count("gcoll.conf:1: bind=sockets") == 1


def test_a_step_that_did_not_ask_gets_no_preload(site):
    site.set_gcoll_conf("mpi = all")
    site.set_plugstack(site.plugstack_line(arguments="default=on"))
    assert "libgcoll-mpi" not in output_of(site.run("srun env"))
    assert "libgcoll-mpi" in output_of(site.run("srun --gcoll env"))


def test_a_file_that_users_cannot_read_is_not_passed_over(site):
    site.set_gcoll_conf("bind = none")
    site.on_node("login", ["chmod", "600", site.site_directory / "gcoll.conf"])
    assert "make it readable for all users" in sentences_of(site.run("gcoll run -n 1 true"))[0]


def test_installing_and_uninstalling_keep_a_sites_file(pytestconfig, tmp_path):
    def make(target):
        build = pytestconfig.getoption("programs").parent
        subprocess.run(["make", "-s", "-C", build, target, f"DESTDIR={tmp_path}"], check=True)

    make("site-file-install")
    [installed] = tmp_path.rglob("gcoll.conf")
    assert installed.read_text() == (Path(__file__).parents[2] / "etc/gcoll.conf").read_text()
    make("site-file-uninstall")
    assert not installed.exists()
    installed.write_text("bind = none\n")
    make("site-file-install")
    make("site-file-uninstall")
    assert installed.read_text() == "bind = none\n"
