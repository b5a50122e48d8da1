"""`gcoll doctor`: each finding is made to appear, on a cluster that is otherwise sound."""

import json
import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from cluster import fake_gpus, faults
from steps import fresh_directory, mounted, output_of

ROOT = Path(__file__).resolve().parents[2]
PLUGSTACK = "/etc/slurm/plugstack.conf"
AS_USER = "/usr/bin/setpriv --reuid=tester --regid=tester --clear-groups"
NO_DEVICES = ["mount -n -t tmpfs tmpfs /sys/class", *fake_gpus.mount_commands(0)]


@pytest.fixture(scope="module")
def own_cluster(make_cluster):
    with make_cluster(
        nodes=4, cpus=2, slurm_conf=["SlurmctldParameters=enable_configless"]
    ) as running:
        yield running


@pytest.fixture
def site(own_cluster):
    yield own_cluster
    own_cluster.set_plugstack(own_cluster.plugstack_line())
    own_cluster.set_gcoll_conf(None)


@pytest.fixture
def plugin(prefix):
    return prefix / "lib/slurm/spank_gcoll.so"


@pytest.fixture
def folder(site):
    return fresh_directory(site)


def run_doctor(site, *setup, flags=""):
    """As the user, after `setup` has run as root in a mount namespace that ends with it. The
    machine's own GPUs and RDMA devices are hidden, and so is its limit on locked memory."""
    command = f"exec {AS_USER} {site.prefix}/bin/gcoll doctor {flags}"
    script = [*NO_DEVICES, "ulimit -l 64", *setup, command]
    return site.on_node("n1", ["unshare", "-m", "bash", "-ec", "\n".join(script)], False, 20)


def examine(site, *setup):
    result = run_doctor(site, *setup, flags="--json")
    assert result.stderr == ""
    report = json.loads(result.stdout)
    findings = report["findings"]
    assert report["problems"] == sum(f["level"] == "problem" for f in findings)
    assert result.returncode == (report["problems"] > 0)
    assert all(bool(f["fix"]) == (f["level"] != "ok") for f in findings)
    return findings


def said(findings, level):
    return [f"{f['check']}: {f['text']} -> {f['fix']}" for f in findings if f["level"] == level]


def assert_found(findings, problems=(), notes=(), fine=()):
    """Exactly these problems and notes, and at least these passed checks, as patterns."""
    for level, patterns in (("problem", problems), ("note", notes)):
        lines = said(findings, level)
        assert len(lines) == len(patterns), lines
        for line, pattern in zip(lines, patterns, strict=True):
            assert re.search(pattern, line), line
    for pattern in fine:
        assert any(re.search(pattern, line) for line in said(findings, "ok")), findings


def replace(path, source):
    return f"mount -n --bind {source} {path}"


def spoil_library(name):
    listing = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True)
    paths = {Path(path).resolve() for path in re.findall(rf"=> (\S+/{name}\S*)", listing)}
    return "\n".join(replace(path, "/dev/null") for path in paths)


def as_other_release(source, target):
    content, count = re.subn(rb"(gcoll\0\0\0)\d[\d.]{4}", rb"\g<1>9.9.9", source.read_bytes())
    assert count == 1
    target.write_bytes(content)
    target.chmod(0o755)
    return target


def test_a_sound_node_has_no_findings(site):
    findings = examine(site)
    assert_found(findings, fine=["plugin: .* for Slurm", "pmix:", f"{PLUGSTACK}:1 lists gcoll"])
    assert {f["check"] for f in findings} == {
        *("settings", "slurm", "plugstack", "plugin", "helpers", "pmix", "tuning"),
        *("subnets", "rdma", "nofile", "gpu"),
    }


@pytest.mark.parametrize("arguments", ["--jsno", "n1"])
def test_a_mistake_is_refused(site, arguments):
    result = site.run(f"gcoll doctor {arguments}")
    assert (result.returncode, result.stdout) == (2, "")
    assert f"{arguments} is not an option" in result.stderr


def test_under_srun_each_line_names_its_node(site):
    site.set_gcoll_conf("bind = sockets", ["n3"])
    text = site.run("srun -N4 gcoll doctor")
    assert text.returncode == 1
    assert {line.split(": ")[0] for line in text.stdout.splitlines()} == set(site.nodes)
    assert re.findall(r"(\w+): problem +settings", text.stdout) == ["n3"]
    assert re.search(r"n3: +fix: +use auto, none, numa or cores", text.stdout)
    lines = site.run("srun -N4 gcoll doctor --json").stdout.splitlines()
    settings = {f["node"]: f["level"] for f in map(json.loads, lines) if f["check"] == "settings"}
    assert settings == {"n1": "ok", "n2": "ok", "n3": "problem", "n4": "ok"}


# Comparing the nodes


def compared(site, check="nodes", launch="srun -N4"):
    """What is not in order, as (node, level, text)."""
    lines = site.run(f"{launch} gcoll doctor --json").stdout.splitlines()
    findings = [f for f in map(json.loads, lines) if f["check"] == check]
    assert findings
    return sorted((f["node"], f["level"], f["text"]) for f in findings if f["level"] != "ok")


def test_nodes_with_equal_values_are_alike(site):
    site.set_gcoll_conf("transport = tcp")
    site.set_gcoll_conf("# as elsewhere\nTRANSPORT=tcp\nbind = auto", ["n2"])
    assert compared(site, launch="srun -N4 -n8") == []


def test_a_text_that_replaces_a_longer_one_is_alike(site, folder):
    (folder / "t.json").write_text(json.dumps({"format": 1, "rules": []}))
    site.set_gcoll_conf(f"tuning = {folder}/t.json")
    site.set_gcoll_conf(f"tuning = {folder}/a/longer/name.json", ["n2"])
    site.set_plugstack(site.plugstack_line(arguments=f"tuning={folder}/t.json"))
    assert compared(site) == []


def test_the_nodes_that_differ_are_named(site, folder):
    rule = {"collective": "allreduce", "nodes": 4, "ranks_per_node": 1, "rails": 1}
    rule |= {"max_bytes": 64, "algorithm": "ring"}
    (folder / "t.json").write_text(json.dumps({"format": 1, "rules": [rule]}))
    site.set_gcoll_conf("transport = tcp", ["n1"])
    site.set_gcoll_conf(f"tuning = {folder}/t.json", ["n3"])
    site.set_plugstack(site.plugstack_line(arguments="ports=50000-50099"), ["n4"])
    found = compared(site)
    assert found[:3] == [
        ("n1", "problem", "the setting `transport` differs from that of n2 and 2 more"),
        ("n3", "note", "the setting `tuning` differs from that of n1 and 2 more"),
        ("n3", "problem", "the tuning table differs from that of n1 and 2 more"),
    ]
    [(node, level, text)] = found[3:]
    assert (node, level) == ("n4", "problem") and "ports=50000-50099` here" in text


def test_other_releases_on_a_node_and_on_the_login_host(site, prefix, plugin, folder):
    release = output_of(site.run("gcoll --version")).split()[1]
    for source in plugin, prefix / "bin/gcoll":
        content = source.read_bytes().replace(release.encode(), b"9" * len(release))
        (folder / source.name).write_bytes(content)
        (folder / source.name).chmod(0o755)
    site.set_plugstack(f"optional {folder / plugin.name}", ["login"])
    with (
        mounted(site, ["n2"], f"--bind {folder}/gcoll", prefix / "bin/gcoll"),
        mounted(site, ["n3"], "--bind /bin/false", prefix / "bin/gcoll"),
    ):
        found = compared(site)
    assert [(node, level) for node, level, _ in found] == [(f"n{i}", "problem") for i in (1, 2, 3)]
    assert re.fullmatch(f"srun has gcoll 9+, and this node {release}", found[0][2])
    assert re.fullmatch(
        f"gcoll's release is `9+` here, but `{release}` on n1 and 1 more", found[1][2]
    )
    assert "missing or older" in found[2][2]


def test_a_rail_that_the_site_expects(site):
    site.set_gcoll_conf("rails = rail0,10.0.0.0/24")
    with site.add_rail(nodes=["n1", "n2", "n3"]) as rail, faults.down(rail, "n2"):
        assert compared(site, "rails") == [
            ("n2", "problem", "`rails` names rail0, but these are down or have no address: rail0"),
            ("n4", "problem", "`rails` names rail0, which this machine lacks"),
        ]
    assert re.search(r"^note +rails .* lacks", site.run("gcoll doctor").stdout, re.M)


# The plugin and the helpers


def plugin_sources():
    fragments = "".join(path.read_text() for path in ROOT.glob("runtime/**/*.am"))
    lists = re.findall(r"^(?:base|task_start)_sources .*", fragments.replace("\\\n", ""), re.M)
    names = [*re.findall(r"\S+\.c\b", " ".join(lists)), "runtime/proto/release_note.c"]
    return [*ROOT.glob("spank/*.c"), *(ROOT / name for name in names)]


def test_a_plugin_for_another_slurm_is_named_and_not_loaded(site, folder):
    header = Path("/usr/include/slurm/slurm_version.h").read_text()
    (folder / "slurm").mkdir()
    (folder / "slurm/slurm_version.h").write_text(re.sub(r"0x\w{6}", "0x140b09", header, count=1))
    (folder / "witness.c").write_text(
        "#include <fcntl.h>\n__attribute__((constructor)) static void mark(void)"
        f'{{ creat("{folder}/loaded", 0644); }}\n'
    )
    release = output_of(site.run("gcoll --version")).split()[1]
    sources = [*plugin_sources(), folder / "witness.c"]
    flags = ["-shared", "-fPIC", "-s", "-D_GNU_SOURCE", f'-DPACKAGE_VERSION="{release}"']
    flags += [f'-DGCOLL_{name}DIR="/"' for name in ("LIBEXEC", "SYSCONF", "MODULE")]
    flags += [f"-I{path}" for path in (folder, ROOT, ROOT / "runtime", ROOT / "include")]
    stale = folder / "spank_gcoll.so"
    subprocess.run(["cc", *flags, *sources, "-o", stale], check=True)
    site.set_plugstack(f"optional {stale}")

    assert_found(examine(site), [r"built for Slurm 20\.11, so Slurm \d+\.\d\d does not .*rebuild"])
    assert not (folder / "loaded").exists()
    assert "Incompatible" in site.run("srun --gcoll true").stderr
    assert (folder / "loaded").exists()


@pytest.mark.parametrize(
    ("change", "problems"), [(r"\1.\2.99", []), (r"99.\2.0-0rc1", [r"so Slurm 99\.\d\d does not"])]
)
def test_only_a_new_major_release_of_slurm_needs_a_rebuild(site, folder, change, problems):
    version = re.sub(r"(\d+)\.(\d+)\..*\n", change, output_of(site.run("sinfo --version")))
    (folder / "sinfo").write_text(f"#!/bin/sh\necho {version}\n")
    (folder / "sinfo").chmod(0o755)
    assert_found(examine(site, f"PATH={folder}:$PATH"), problems, ["plugin folder is unknown"])


def test_a_plugin_of_another_release(site, plugin, folder):
    site.set_plugstack(f"optional {as_other_release(plugin, folder / 'renamed.so')}")
    assert_found(examine(site), [r"renamed.so is from gcoll 9\.9\.9, and this command from"])


@pytest.mark.parametrize("length", [0, 40, 5000])
def test_a_damaged_plugin(site, plugin, folder, length):
    (folder / "spank_gcoll.so").write_bytes(plugin.read_bytes()[:length])
    site.set_plugstack(f"optional {folder}/spank_gcoll.so")
    assert_found(examine(site), ["Slurm cannot load .*: it is damaged"])


def test_the_library_listed_for_the_plugin(site):
    site.set_plugstack(f"optional {site.prefix}/lib/libgcoll.so")
    assert_found(examine(site), ["libgcoll.so: it is no Slurm plugin"])


@pytest.mark.parametrize("name", ["gcoll-task", "gcoll-agent", "gcoll-meet", "gcoll-pmix"])
def test_a_helper_of_another_release(site, folder, name):
    helper = site.prefix / "libexec/gcoll" / name
    other = replace(helper, as_other_release(helper, folder / name))
    assert_found(examine(site, other), [rf"{name} is from gcoll 9\.9\.9"])


def test_helpers_that_are_old_absent_or_lack_a_library(site, folder):
    helpers = site.prefix / "libexec/gcoll"
    old = replace(helpers / "gcoll-meet", "/bin/true")
    assert_found(examine(site, old), ["gcoll-meet is from an earlier release"])
    absent = [f"cp {helpers}/* {folder}; rm {folder}/gcoll-task", replace(helpers, folder)]
    assert_found(examine(site, *absent), ["gcoll-task cannot be run: No such file"])
    needy = folder / "gcoll-agent"
    needy.write_bytes(needy.read_bytes().replace(b"libsodium.so", b"libabsent.so"))
    lacking = replace(helpers / "gcoll-agent", needy)
    assert_found(
        examine(site, lacking), [r"gcoll-agent needs libabsent\.so\.\d+, which is missing"]
    )


# plugstack.conf


@pytest.mark.parametrize(
    ("text", "problems"),
    [
        ("# optional GCOLL", ["does not list gcoll -> add the line `optional /.*/spank_gcoll.so`"]),
        ("optional GCOLL\n\noptional GCOLL", [f":3: gcoll is listed again, after {PLUGSTACK}:1"]),
        ("required GCOLL", [":1: gcoll is required.* -> write `optional`"]),
        ("optional /gone/spank_gcoll.so", ["cannot load /gone/spank_gcoll.so: No such file"]),
        ("optional /x/spank_pyxis.so\noptional GCOLL", [":2: gcoll comes after pyxis"]),
        ("optional GCOLL\noptional /x/spank_pyxis.so", []),
        (" optional\tGCOLL default=on ports=50000-50999 Bind=numa exchange=pmix # x=y", []),
        ("optional GCOLL bind=x defualt=on ports=1", ["x is not.*-> use auto", "defualt", "ports"]),
        ("optional GCOLL algorithm=rign", ["algorithm names 'rign'"]),
        ("optional GCOLL\r", ["carriage return"]),
        ("Optional GCOLL", [":1: Slurm ignores this line"]),
        ("\ufeffoptional GCOLL", [":1: Slurm ignores this line"]),
        ("include plugstack.conf\ninclude plugstack.conf", ["includes itself"]),
    ],
)
def test_lines_in_plugstack_conf(site, plugin, text, problems):
    site.set_plugstack(text.replace("GCOLL", str(plugin)))
    assert_found(examine(site), problems)


def test_the_disable_switch_is_noted(site):
    site.set_plugstack(site.plugstack_line(arguments="disable"))
    assert_found(examine(site), notes=["gcoll is switched off"])


def test_included_files_are_read_in_order(site, plugin, folder):
    site.set_plugstack(f"include {folder}/top")
    (folder / "top").write_text("include *.conf\ninclude absent\n")
    (folder / "b.conf").write_text(f"\noptional {plugin}\n")
    (folder / "c.conf").write_text("optional spank_pyxis.so\n")
    assert_found(examine(site), fine=["b.conf:2 lists gcoll"])
    (folder / "c.conf").rename(folder / "a.conf")
    assert_found(examine(site), [r"b.conf:2: gcoll comes after pyxis \(.*a.conf:1\)"])
    (folder / "b.conf").chmod(0o600)
    assert_found(examine(site), ["b.conf: Permission denied"])


def test_slurm_conf_says_where_the_stack_and_the_plugins_are(site, plugin, folder):
    conf = site.on_node("n1", "grep -v PlugStackConfig /etc/slurm/slurm.conf").stdout
    chosen = f"export SLURM_CONF={folder}/slurm.conf"
    (folder / "slurm.conf").write_text(f"{conf}#PlugStackConfig=/x\n")
    assert_found(examine(site, chosen), [f"{folder}/plugstack.conf does not list gcoll"])
    (folder / "slurm.conf").write_text(f"{conf}include more.conf\n")
    (folder / "more.conf").write_text(
        f"plugstackconfig = {folder}/stack\nPluginDir={slurm_plugins()}:{plugin.parent}\n"
    )
    (folder / "stack").write_text("optional spank_gcoll.so\n")
    assert_found(examine(site, chosen), fine=["stack:1 lists gcoll", f"{plugin} is gcoll"])


def test_a_configless_node_is_read_from_its_cache(site, folder):
    cache = "/run/slurm/conf"
    setup = [
        f"mount -n -t tmpfs tmpfs /run; mkdir -p {cache}; cp /etc/slurm/* {cache}",
        f"sed -i /PlugStackConfig/d {cache}/slurm.conf",
        "mount -n -t tmpfs tmpfs /etc/slurm; unset SLURM_CONF",
    ]
    assert_found(examine(site, *setup), fine=[f"{cache}/plugstack.conf:1 lists gcoll"])


def test_names_stay_text(site, folder):
    name = b'/a"\\\x1b[2J\xff\xc3\xa9/spank_gcoll.so'
    (folder / "stack").write_bytes(b"optional " + name + b"\n")
    site.set_plugstack(f"include {folder}/stack")
    shown = r'/a"\x5c\x1b[2J\xff\xc3\xa9/spank_gcoll.so'
    assert shown in run_doctor(site).stdout
    assert_found(examine(site), [re.escape(shown)])
    node = 'é"\n\x1b'
    naming = f"export SLURMD_NODENAME={shlex.quote(node)}"
    assert {f["node"] for f in examine(site, naming)} == {node}
    lines = run_doctor(site, naming).stdout.splitlines()
    assert {line.split(": ")[0] for line in lines} == {r'\xc3\xa9"\x0a\x1b'}


# Slurm, and PMIx


def test_without_slurm_the_rest_is_checked(site):
    setup = ["mount -n -t tmpfs tmpfs /etc/slurm", "unset SLURM_CONF; PATH=/nowhere"]
    assert_found(examine(site, *setup), notes=["only `gcoll run` is checked"], fine=["helpers"])


def configless(site):
    """Before it has a configuration, a command looks for munged in the usual place."""
    return [
        "mount -n -t tmpfs tmpfs /etc/slurm; unset SLURM_CONF; export SLURM_CONF_SERVER=login",
        "mkdir -p /run/munge; mount -n -t tmpfs tmpfs /run/munge",
        f"ln -s {site.work.parent}/munge/socket /run/munge/munge.socket.2",
    ]


def test_a_configless_login_host_checks_the_installed_plugin(site):
    notes = ["no slurm.conf is found.*srun gcoll doctor"]
    assert_found(examine(site, *configless(site)), notes=notes, fine=["is installed", "plugin: "])


def test_a_controller_that_does_not_answer_causes_no_hang(site):
    controller = int((site.work.parent / "controller/pid").read_text())
    os.kill(controller, signal.SIGSTOP)
    try:
        assert_found(examine(site), fine=["plugin: .* for Slurm"])
        assert_found(
            examine(site, *configless(site)), ["no answer in 4 seconds"], ["no slurm.conf"]
        )
    finally:
        os.kill(controller, signal.SIGCONT)


def test_a_slurm_conf_that_users_cannot_read(site, folder):
    (folder / "slurm.conf").write_text("ClusterName=closed\n")
    (folder / "slurm.conf").chmod(0o600)
    problems = ["gives no version: sinfo: fatal", "slurm.conf cannot be read: Permission denied"]
    assert_found(examine(site, f"export SLURM_CONF={folder}/slurm.conf"), problems)


def test_without_slurms_commands_its_files_are_still_checked(site):
    notes = ["version is unknown", "plugin folder is unknown"]
    assert_found(examine(site, "PATH=/nowhere"), notes=notes, fine=["lists gcoll"])


def test_slurmd_gives_the_version_where_there_are_no_client_commands(site):
    assert_found(examine(site, "PATH=/usr/sbin"), fine=[r"slurm: .* \d+\.\d\d\.\d+ is installed"])


def slurm_plugins():
    return next(Path("/usr/lib").glob("*/slurm-wlm"))


def test_missing_pmix_is_a_problem_only_where_it_is_forced(site, folder):
    no_plugin = replace((slurm_plugins() / "mpi_pmix.so").resolve(), "/dev/null")
    assert_found(examine(site, no_plugin), notes=["no mpi_pmix.so.*use the direct exchange"])
    no_library = spoil_library("libpmix")
    assert_found(examine(site, no_library), notes=["cannot load its library.*libpmix-dev"])
    helpers = site.prefix / "libexec/gcoll"
    no_helper = [f"cp {helpers}/* {folder}; rm {folder}/gcoll-pmix", replace(helpers, folder)]
    assert_found(examine(site, *no_helper), notes=["gcoll-pmix or one of its libraries"])
    site.set_plugstack(site.plugstack_line(arguments="exchange=pmix"))
    assert_found(examine(site, no_plugin), ["but exchange=pmix is set"])


# Settings


def test_faults_in_settings(site):
    site.set_gcoll_conf("timeout = 5")
    assert_found(examine(site), fine=["gcoll.conf is valid"])
    assert_found(examine(site, "export GCOLL_BIND=x"), ["GCOLL_BIND=x is not valid -> use auto"])
    assert_found(examine(site, "export GCOLL_BNID=x"), ["GCOLL_BNID.* -> did you mean GCOLL_BIND"])
    site.set_gcoll_conf("\ndefault = on")
    assert_found(examine(site), ["gcoll.conf:2: 'default' .* -> move it to .* plugstack.conf"])


def test_the_tuning_table(site, folder):
    table = folder / "table.json"
    rule = {"collective": "allreduce", "nodes": 2, "ranks_per_node": 1, "rails": 1}
    site.set_gcoll_conf(f"tuning = {table}")
    assert_found(examine(site), ["cannot read the tuning table .*table.json"])
    table.write_text("{")
    assert_found(examine(site), ["table.json is not valid.* -> write it anew"])
    table.write_text(json.dumps({"format": 1, "rules": [rule | {"algorithm": "rign"}]}))
    assert_found(examine(site), ["table.json: rule 1 .* 'rign'"])
    table.write_text(json.dumps({"format": 1, "rules": [rule | {"algorithm": "ring"}]}))
    assert_found(examine(site), fine=["table.json is valid"])


# The kernel and the devices


def test_only_the_hard_limit_on_files_counts(site):
    assert_found(examine(site, "ulimit -Sn 256"))
    assert_found(examine(site, "ulimit -n 256"), ["256 open files.*LimitNOFILE"])


def test_nics_in_one_subnet(site):
    def set_on_both(name, value):
        for rail in ("a", "b"):
            site.on_node("n1", f"echo {value} > /proc/sys/net/{name.replace('*', rail)}")

    apart = ["keeps them apart: a, b"]
    with (
        site.add_rail("a", nodes=["n1"], addresses={"n1": "10.9.0.1/16"}),
        site.add_rail("b", nodes=["n1"], addresses={"n1": "10.9.1.1/16"}),
    ):
        assert_found(examine(site), fine=apart)
        set_on_both("ipv6/conf/*/disable_ipv6", 1)
        assert_found(examine(site), ["ARP: a, b -> .*disable_ipv6=0.*arp_ignore=1"])
        assert_found(examine(site, "export GCOLL_RAILS=mgmt0"), fine=["no NICs share"])
        set_on_both("ipv4/conf/*/arp_filter", 1)
        assert_found(examine(site), notes=["arp_filter.*a, b"])
        for name, value in (("arp_ignore", 1), ("arp_announce", 2), ("rp_filter", 2)):
            set_on_both(f"ipv4/conf/*/{name}", value)
        assert_found(examine(site), fine=apart)


def adapter(*states):
    """The kernel's files for an InfiniBand adapter with a port in each state."""
    verbs = "/sys/class/infiniband_verbs/uverbs0"
    commands = [
        f"mkdir -p {verbs} /dev/infiniband; echo mlx5_0 > {verbs}/ibdev",
        "cp -a /dev/null /dev/infiniband/uverbs0",
    ]
    for number, state in enumerate(states, 1):
        port = f"/sys/class/infiniband/mlx5_0/ports/{number}"
        commands.append(f"mkdir -p {port}; echo {state} > {port}/state; echo 200 Gb > {port}/rate")
    return "\n".join(commands)


ACTIVE, DOWN = "4: ACTIVE", "1: DOWN"
MEMLOCK = "hard limit is 64 KiB.*LimitMEMLOCK"


@pytest.mark.parametrize(
    ("setup", "problems", "notes"),
    [
        ([adapter(ACTIVE, DOWN)], [], ["mlx5_0:2 is down"]),
        ([adapter(DOWN)], ["mlx5_0:1 is down.*cable"], []),
        ([adapter("2: INIT")], ["mlx5_0:1 has a link but is not active.*subnet manager"], []),
        ([adapter(ACTIVE), "chmod 600 /dev/infiniband/*"], ["of mlx5_0.*Permission denied"], []),
        ([adapter(ACTIVE), "rm -r /sys/class/infiniband_verbs"], ["modprobe ib_uverbs"], []),
    ],
)
def test_rdma_devices(site, setup, problems, notes):
    assert_found(examine(site, *setup), [*problems, MEMLOCK], notes)


def test_a_node_without_rdma_needs_none_unless_verbs_are_asked_for(site):
    assert_found(examine(site, spoil_library("libfabric"), spoil_library("libibverbs")))
    assert_found(examine(site, "export GCOLL_TRANSPORT=verbs"), ["there is no RDMA device"])


def test_rdma_libraries(site):
    sound = [adapter(ACTIVE)]
    fine = ["mlx5_0:1 is active at 200 Gb", "libibverbs.so.1 loads", "libfabric.so.1 loads"]
    assert_found(examine(site, *sound), [MEMLOCK], fine=fine)
    no_fabric, lacks = spoil_library("libfabric"), ["libfabric.so.1 does not load"]
    assert_found(examine(site, *sound, no_fabric), [MEMLOCK], lacks)
    assert_found(examine(site, no_fabric, "export GCOLL_TRANSPORT=ofi"), lacks)
    assert_found(examine(site, no_fabric, "mkdir -p /sys/class/cxi/cxi0"), [*lacks, MEMLOCK])
    neither = examine(site, *sound, no_fabric, spoil_library("libibverbs"))
    assert_found(neither, ["libibverbs.so.1 does not load.*rdma-core", MEMLOCK], lacks)


AMD_GPU = [
    "node=/sys/class/kfd/kfd/topology/nodes/1; mkdir -p $node /dev/dri",
    r"printf 'simd_count 4\ndrm_render_minor 128\n' > $node/properties",
    "cp -a /dev/null /dev/dri/renderD128",
]


def stand_ins(folder, *names):
    """Empty libraries, for those that come with the absent hardware."""
    for name in names:
        subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", folder / name], check=True)
    return f"export LD_LIBRARY_PATH={folder}"


@pytest.mark.parametrize(
    ("gpu", "runtime", "collectives"),
    [
        (fake_gpus.file_commands(1), "libcuda.so.1", "libnccl.so.2"),
        (AMD_GPU, "libamdhip64.so.6", "librccl.so.1"),
    ],
    ids=["nvidia", "amd"],
)
def test_gpu_libraries(site, folder, gpu, runtime, collectives):
    stems = [name.split(".")[0] for name in (runtime, collectives)]
    setup = [*gpu, *map(spoil_library, stems)]
    assert_found(examine(site, *setup), [f"{stems[0]}.* does not load"], [collectives])
    findings = examine(site, *setup, stand_ins(folder, runtime, collectives))
    assert_found(findings, fine=["can be opened: 1", f"{runtime} loads", f"{collectives} loads"])


def test_gpus_that_are_closed_or_have_no_driver(site, folder):
    setup = [*fake_gpus.file_commands(2), stand_ins(folder, "libcuda.so.1", "libnccl.so.2")]
    assert_found(examine(site, *setup, "chmod 600 /dev/nvidia*"), notes=["ask for GPUs"])
    assert_found(examine(site, *setup, "rm -r /proc/driver/nvidia"), ["GPUs have no driver"])
