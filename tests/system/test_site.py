"""With default=on, a step that did not ask gains gcoll and loses nothing."""

import re

import pytest
from cluster import wait_until
from steps import (
    MPI_ENVIRONMENT,
    MPICH_ENVIRONMENT,
    await_file,
    finish,
    fresh_directory,
    logged_outcome,
    mounted,
    output_of,
    run_batch,
    running,
    sentences_of,
    variables_of,
)

PROBE = "sh -c 'echo $([ $GCOLL_AGENT ] && echo on || echo off) ${PMIX_RANK:+pmix}'"
WARNING = "gcoll: warning: this step runs without gcoll, because "


def enable(cluster, arguments="", hosts=None):
    cluster.set_plugstack(cluster.plugstack_line(True, f"default=on {arguments}"), hosts)


def probe(cluster, command):
    result = cluster.run(f"{command} {PROBE}")
    [answer] = set(output_of(result).splitlines())
    return answer, result.stderr


@pytest.mark.parametrize(
    ("launch", "size"),
    [
        ("srun -n1", 1),
        ("srun -N4 -n9", 9),
        ("srun -N2 --export=NONE --mpi=pmi2", 2),
        pytest.param("salloc -Q -N2 srun --mpi=pmix", 2, marks=pytest.mark.pmix),
        ("srun -Q -n2 {hello} : -n1", 3),
    ],
)
def test_a_gcoll_program_needs_no_flag(cluster, hello, launch, size):
    enable(cluster)
    result = cluster.run(f"{launch.format(hello=hello)} {hello}")
    assert (output_of(result).count(f" of {size},"), result.stderr) == (size, "")


@pytest.mark.parametrize(
    "launch",
    [
        "srun -N2 --gcoll=off",
        "salloc -Q -N2 --gcoll=off srun",
        f"srun -Q -n1 {PROBE} : -n1 --gcoll=off",
    ],
)
def test_a_user_can_opt_out(cluster, launch):
    enable(cluster)
    assert probe(cluster, launch) == ("off", "")


@pytest.mark.parametrize("mpi", ["none", "pmi2", pytest.param("pmix", marks=pytest.mark.pmix)])
def test_a_task_differs_only_by_gcolls_own_variables(cluster, mpi):
    enable(cluster, "bind=cores export=OMP_NUM_THREADS")
    look = "grep -E '^(Cpus_all|Sig[BI])' /proc/self/status; ulimit -a; ls /proc/self/fd | wc -l"
    directory = fresh_directory(cluster)
    (directory / "task").write_text(f"[ $SLURM_PROCID = 0 ] || exit 0\n{look}\necho @@\nenv")
    step = f"srun --mpi={mpi} {{}} sh {directory}/task"
    script = f"{step.format('--gcoll=off')}; echo ==; {step.format('')}"
    result = cluster.run(["salloc", "-Q", "-N2", "-n4", "sh", "-c", script])
    (plain, before), (served, after) = (p.split("@@") for p in output_of(result).split("==\n"))
    assert (served, result.stderr) == (plain, "")
    before, after = variables_of(before), variables_of(after)
    gained = set(after) - set(before)
    assert "GCOLL_AGENT" in gained and all(name.startswith("GCOLL_") for name in gained)
    assert set(before) <= set(after)
    changed = {name for name in before if before[name] != after[name]}
    assert all(
        re.search("STEP|PORT|PID|precondition|^PMI_(JOBID|FD)|^PMIX_.*(NAMESPACE|URI|DIR|PATH)", n)
        for n in changed
    )


def test_the_site_can_have_such_steps_bound(cluster):
    enable(cluster, "default-bind=cores")
    masks = output_of(cluster.run("srun -N1 -n2 -c4 grep Cpus_allowed: /proc/self/status"))
    assert len(set(masks.splitlines())) == 2


def test_hostname_is_as_without_gcoll(cluster):
    enable(cluster)
    result = cluster.run("srun -N4 hostname")
    assert (sorted(output_of(result).split()), result.stderr) == (cluster.nodes, "")


@pytest.mark.pmix
@pytest.mark.parametrize("flag", ["--mpi=pmix", "--gcoll"])
@pytest.mark.parametrize("modex", ["0", "1"])
@pytest.mark.parametrize("argument", ["", "both"])
def test_open_mpi_works(cluster, build, flag, modex, argument):
    enable(cluster)
    program = build("beside_mpi", compiler="mpicc.openmpi")
    environment = {**MPI_ENVIRONMENT, "OMPI_MCA_pmix_base_async_modex": modex}
    # With async modex, Open MPI 4.1 races in setting up shared memory, also without gcoll.
    environment["OMPI_MCA_btl"] = "self,tcp"
    result = cluster.run(f"srun {flag} -N4 {program} {argument}", env=environment, timeout=30)
    assert output_of(result).count("of 4 is right") == 4 and "gcoll" not in result.stderr


@pytest.mark.parametrize("flag", ["", "--gcoll"])
@pytest.mark.parametrize("argument", ["", "both"])
def test_mpich_works(cluster, build_with_mpich, flag, argument):
    enable(cluster)
    program = build_with_mpich("beside_mpi")
    command = f"srun {flag} --mpi=pmi2 -N2 -n3 {program} {argument}"
    result = cluster.run(command, env=MPICH_ENVIRONMENT, timeout=30)
    assert output_of(result).count("of 3 is right") == 3 and "gcoll" not in result.stderr


def assert_ran_with_one_warning(result, *words):
    assert output_of(result) == "off\n" * 6
    [warning] = result.stderr.splitlines()
    assert warning.startswith(WARNING) and all(word in warning for word in words)


SURVIVOR = "-N3 -n6 sh -c 'env | grep -v ^PATH= | grep -i gcoll || echo off'"


@pytest.mark.parametrize("program", ["gcoll-agent", "gcoll-task"])
@pytest.mark.parametrize("nodes", [["n2"], ["n1", "n2", "n3"]], ids=len)
def test_a_missing_helper_costs_one_warning(cluster, program, nodes):
    enable(cluster, "default-timeout=1")
    with mounted(cluster, nodes, "--bind /dev/null", cluster.prefix / "libexec/gcoll" / program):
        assert_ran_with_one_warning(cluster.run(f"srun -w n[1-3] {SURVIVOR}"), nodes[0])


@pytest.mark.parametrize(("program", "mpi"), [("gcoll-agent", ""), ("gcoll-task", "--mpi=none")])
def test_no_node_waits_for_one_that_lacks_a_helper(cluster, program, mpi):
    with mounted(cluster, ["n2"], "--bind /dev/null", cluster.prefix / "libexec/gcoll" / program):
        result = cluster.run(f"srun --gcoll-timeout=3600 {mpi} -w n[1-3] -n6 echo ran")
    [sentence] = sentences_of(result)
    assert sentence.startswith("on node n2, cannot run") and program in sentence
    assert result.stdout == ""


def test_the_sites_rails_are_not_taken_for_the_users(cluster):
    cluster.set_plugstack(cluster.plugstack_line(arguments="rails=^eno1"))
    assert "gcoll" not in cluster.run("srun --gcoll -N2 true").stderr
    assert "'eno2' in --gcoll-rails" in cluster.run("srun --gcoll-rails=^eno2 -N2 true").stderr
    cluster.set_plugstack(cluster.plugstack_line(arguments="rails=eno1"))
    [sentence] = sentences_of(cluster.run("srun --gcoll -N2 true"))
    assert "'eno1' in the site's setting rails matches nothing" in sentence


def test_a_missing_helper_beside_srun_costs_one_warning(cluster):
    enable(cluster)
    helper = cluster.prefix / "libexec/gcoll/gcoll-meet"
    with mounted(cluster, ["login"], "--bind /dev/null", helper):
        assert_ran_with_one_warning(cluster.run(f"srun {SURVIVOR}"), "srun cannot run")


def test_a_node_without_the_plugin_costs_one_warning(cluster):
    enable(cluster, "default-timeout=1")
    cluster.set_plugstack("", ["n1"])
    result = cluster.run(f"srun -w n[1-3] -n6 {PROBE}")
    assert_ran_with_one_warning(result, "default-timeout=1", "node n1 did not report")


@pytest.mark.parametrize(
    ("arguments", "environment", "words"),
    [
        ("colour=red", {}, "colour"),
        ("ports=80", {}, "ports=80 is not valid"),
        ("rails=nonesuch0", {}, "nonesuch0"),
        ("tuning=/nonesuch", {}, "/nonesuch"),
        ("", {"GCOLL_PEER_TIMEOUT": "soon"}, "soon"),
    ],
)
def test_a_bad_setting_costs_one_warning(cluster, arguments, environment, words):
    enable(cluster, arguments)
    assert_ran_with_one_warning(cluster.run(f"srun -N3 -n6 {PROBE}", env=environment), words)


def test_a_steps_own_failure_is_reported_as_without_gcoll(cluster):
    enable(cluster)
    result = cluster.run("srun -N2 -n4 sh -c 'exit $((SLURM_PROCID == 3 ? 7 : 0))'")
    assert result.returncode == 7 and "gcoll" not in result.stderr


@pytest.mark.parametrize("hosts", [None, ["n1", "n2", "n3", "n4"]], ids=["everywhere", "nodes"])
@pytest.mark.parametrize("switch", ["disable", "disable=yes", "DISABLE=perhaps"])
def test_users_cannot_override_disable(cluster, hosts, switch):
    enable(cluster)
    enable(cluster, switch, hosts)
    assert probe(cluster, "srun -N2") == ("off", "")
    forged = "GCOLL_DISABLE=off SLURM_GCOLL_STEP=asked srun -N2 --mpi=none --gcoll-mesh=dp=2"
    answer, errors = probe(cluster, forged)
    assert answer == "off"
    assert errors.count("\n") == 1 and "the site has disabled gcoll" in errors


@pytest.mark.pmix
def test_exchange_pmix_holds_for_every_step_that_has_pmix(cluster, hello):
    enable(cluster, "exchange=pmix")
    expected = {
        "--mpi=pmix": "pmix",
        "--gcoll": "pmix",
        "": "direct",
        "--gcoll --mpi=pmi2": "direct",
        "--gcoll-exchange=direct": "direct",
    }
    with logged_outcome(cluster) as lines:
        for options in expected:
            assert output_of(cluster.run(f"srun -w n1,n2 {options} {hello}")).count(" of 2,") == 2
    assert [re.search(r"exchange (\w+)", line)[1] for line in lines] == list(expected.values())


def test_each_step_leaves_one_line_in_the_log(cluster):
    enable(cluster)
    script = (
        "srun true; srun --gcoll=off true; srun --gcoll-rails=$'a\\ab%n' true; echo $SLURM_JOB_ID"
    )
    with logged_outcome(cluster) as lines:
        job = run_batch(cluster, "-N3 -n6", script).split()[-1]
    start = rf"step={job}\.%d uid=\d+ nodes=3 tasks=6 asked=%s: "
    assert len(lines) == 2
    end = "exchange direct; transport=tcp rails=mgmt0 bytes=0 faults=0"
    assert re.fullmatch(start % (0, "no") + rf"launched in [\d.]+ ms, {end}", lines[0])
    assert re.match(start % (2, "yes") + r"failed: 'a\?b%n' in --gcoll-rails", lines[1])


@pytest.fixture(scope="module")
def walled(make_cluster):
    """Only Slurm's own ports and 50000-50031 are open."""
    lines = ["SrunPortRange=20000-20100", "PartitionName=trial Nodes=ALL State=UP"]
    with make_cluster(nodes=3, slurm_conf=lines) as cluster:
        rule = "tcp dport != { 6817-6818, 20000-20100, 50000-50031 } tcp flags == syn drop"
        table = f"table inet wall {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}"
        for host in ("login", *cluster.nodes):
            cluster.on_node(host, ["nft", table])
        yield cluster


def test_partitions_limit_the_default_but_not_the_flag(walled):
    enable(walled, "partitions=gpu,trial ports=50000-50031")
    assert probe(walled, "srun -N2 -p trial") == ("on", "")
    assert probe(walled, "salloc -Q -N2 -p trial srun") == ("on", "")
    assert probe(walled, "srun -N2 -p main") == ("off", "")
    assert probe(walled, "srun -N2 -p main --gcoll --mpi=none") == ("on", "")


def test_a_firewall_costs_one_warning(walled):
    enable(walled, "default-timeout=1 ports=40000-40031")
    assert_ran_with_one_warning(walled.run(f"srun {SURVIVOR}"), "cannot reach", "firewall")


def test_a_small_range_of_ports_serves_many_launches(walled, hello):
    enable(walled, "ports=50000-50031")
    result = walled.run(f"salloc -Q -N3 sh -c 'for i in $(seq 24); do srun {hello}; done'")
    assert (output_of(result).count(" of 3,"), result.stderr) == (72, "")
    port = output_of(walled.run("srun --gcoll --mpi=none -N2 printenv MASTER_PORT")).split()[0]
    assert 50000 <= int(port) <= 50031


def test_the_helper_beside_srun_ends_with_the_launch(cluster):
    enable(cluster)
    directory = fresh_directory(cluster)
    task = "touch ready; until [ -e go ]; do sleep 0.01; done"
    with running(cluster, ["srun", "-N2", "-D", directory, "sh", "-c", task]) as srun:
        await_file(directory / "ready")
        wait_until(lambda: not cluster.processes("gcoll-meet"), "gcoll-meet to end", 5)
        (directory / "go").touch()
        assert finish(srun).returncode == 0
