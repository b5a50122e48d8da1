"""`gcoll bench`, `gcoll tune`, and the table that steers the choice of algorithm."""

import json

import pytest
from steps import fresh_directory, output_of, sentences_of

ONE_NODE = "gcoll run -n 2"
TWO_NODES = "srun --gcoll -N2 -n4"
QUICK = "--milliseconds 1"
ALLREDUCES = ["recursive-doubling", "halving-doubling", "ring", "double-tree", "hierarchical"]
COLLECTIVES = (
    "barrier broadcast reduce allreduce reduce_scatter allgather alltoall gather scatter "
    "allgatherv alltoallv sendrecv"
)


def bench(cluster, launcher, options, **env):
    return cluster.run(f"{launcher} gcoll bench {QUICK} {options}", env=env, timeout=60)


def results(cluster, launcher, options, **env):
    return json.loads(output_of(bench(cluster, launcher, f"--json {options}", **env)))["results"]


def rows_of(result):
    lines = [line for line in output_of(result).splitlines() if line]
    columns = lines[1].split()[1:]
    return [dict(zip(columns, line.split(), strict=True)) for line in lines[2:]]


def rule(algorithm, **changes):
    layout = {"nodes": 1, "ranks_per_node": 2, "rails": 0}
    return {"collective": "allreduce", "algorithm": algorithm, **layout, **changes}


def table_with(cluster, *rules):
    path = fresh_directory(cluster) / "tuning.json"
    path.write_text(json.dumps({"format": 1, "rules": rules}))
    return path


def test_the_table_has_the_columns_of_nccl_tests(cluster):
    rows = rows_of(bench(cluster, "gcoll run -n 4", "-b 1K -e 1M -f 32"))
    assert [int(row["size(B)"]) for row in rows] == [1 << 10, 1 << 15, 1 << 20]
    for row in rows:
        algbw = int(row["size(B)"]) / float(row["time(us)"]) / 1000
        assert float(row["algbw(GB/s)"]) == pytest.approx(algbw, rel=0.02, abs=0.001)
        assert float(row["busbw(GB/s)"]) == pytest.approx(1.5 * algbw, rel=0.02, abs=0.001)
        low, high = map(float, row["range(us)"].split("-"))
        assert low <= float(row["time(us)"]) <= high
        assert int(row["count"]) * 4 == int(row["size(B)"])
        assert row["algorithm"] in ALLREDUCES and (row["line(%)"], row["wrong"]) == ("-", "0")


def test_algorithms_are_compared_side_by_side(cluster):
    (row,) = rows_of(bench(cluster, TWO_NODES, "-b 4K -e 4K --algorithm all"))
    assert all(float(row[name]) > 0 for name in ALLREDUCES) and row["wrong"] == "0"


@pytest.mark.parametrize(
    "options",
    [
        "-d int8",
        "-d bfloat16 --prepared",
        "-d uint64 -a all -b 512 -f 1024",
        "-d float16 --comm cross",
        "--memory alloc",
    ],
)
def test_every_collective_is_right(cluster, options):
    measured = results(cluster, "srun --gcoll -N2 -n5", f"-c all -b 2 -e 512K -f 64 {options}")
    assert {each["collective"] for each in measured} == set(COLLECTIVES.split())
    assert {each["wrong"] for each in measured} == {0}
    assert all(each["time_min_us"] <= each["time_us"] <= each["time_max_us"] for each in measured)


@pytest.mark.parametrize(("ranks", "memory"), [(1, "malloc"), (2, "alloc"), (4, "malloc")])
def test_uneven_blocks_and_exchanges_have_the_sizes_of_nccl_tests(cluster, ranks, memory):
    options = f"--json -c allgatherv,alltoallv,sendrecv -b 48K -e 48K --memory {memory}"
    report = json.loads(output_of(bench(cluster, f"gcoll run -n {ranks}", options)))
    assert report["memory"] == memory and len(report["results"]) == 3
    for each in report["results"]:
        blocks, share = (1, 1) if each["collective"] == "sendrecv" else (ranks, 1 - 1 / ranks)
        assert (each["size"], each["count"] * 4 * blocks, each["wrong"]) == (48 << 10, 48 << 10, 0)
        assert each["busbw_GBps"] == pytest.approx(share * each["algbw_GBps"], rel=0.001)


def test_the_share_of_the_line_rate_is_given(cluster):
    with cluster.add_rail(rate="1gbit") as rail:
        (each,) = results(cluster, f"srun --gcoll-rails={rail.name} -N2 -n2", "-b 1M -e 1M")
    assert each["line_rate_share"] == pytest.approx(each["algbw_GBps"] * 8, rel=0.001)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("-c allreduc", "allreduce, reduce_scatter"),
        ("-c send", "sendrecv"),
        ("--memory shared", "use malloc, or alloc"),
        ("--memory alloc --device", "drop one"),
        ("-b 1.5M", "such as 8, 64K"),
        ("-b 2M -e 1M", "raise --max"),
        ("-b 1 -e 2", "raise --max"),
        ("-d float", "float32"),
        ("-f 1", "from 2"),
        ("allgather", "--collective"),
        ("-a rign", "no algorithm 'rign'; use recursive-doubling"),
        ("-a bruck", "allreduce has no algorithm 'bruck'"),
    ],
)
def test_a_bad_option_is_explained(cluster, options, advice):
    result = bench(cluster, "gcoll run -n 1", options)
    assert advice in sentences_of(result)[0] and not result.stdout


@pytest.mark.parametrize("command", ["bench", "tune"])
@pytest.mark.parametrize("options", ["--colour", "-f 1", "-b 2K -e 1K", "--comm nowhere", "--help"])
def test_one_rank_speaks_for_all_about_options(cluster, command, options):
    alone = cluster.run(f"gcoll run -n 1 gcoll {command} {options}")
    three = cluster.run(f"gcoll run -n 3 gcoll {command} {options}")
    assert alone.stdout or alone.stderr
    assert (three.returncode, three.stdout) == (alone.returncode, alone.stdout)
    assert three.stderr == alone.stderr


@pytest.mark.parametrize("command", ["bench", "tune"])
def test_without_a_launcher_the_way_to_start_is_named(cluster, command):
    result = cluster.run(f"gcoll {command}")
    assert result.returncode == 1 and "srun --gcoll" in result.stderr


def tune(cluster, launcher, path, options):
    return cluster.run(f"{launcher} gcoll tune {QUICK} -o {path} {options}", timeout=30)


def test_tuning_replaces_only_the_rules_that_it_measured(cluster):
    kept = [rule("ring", nodes=64, rails=4, max_bytes=5), rule("bruck", collective="alltoall")]
    path = table_with(cluster, rule("ring", max_bytes=3), *kept)
    output_of(tune(cluster, ONE_NODE, path, "-c allreduce -e 4K"))
    rules = json.loads(path.read_text())["rules"]
    assert rules[:2] == kept and rule("ring", max_bytes=3) not in rules
    assert {each["collective"] for each in rules[2:]} <= {"allreduce"}
    assert [entry.name for entry in path.parent.iterdir()] == [path.name]


def choices(cluster, launcher, options, **env):
    measured = results(cluster, launcher, options, **env)
    return {(each["collective"], each["size"]): each["algorithm"] for each in measured}


def test_a_written_table_changes_the_choice_only_where_it_gains(cluster):
    """Which sizes gain, if any, depends on the machine."""
    path = fresh_directory(cluster) / "new.json"
    sweep = "-c broadcast,allreduce,allgather,alltoall -b 128 -e 32K -f 16"
    report = json.loads(output_of(tune(cluster, TWO_NODES, path, f"--json {sweep}")))
    gains = {(each["collective"], each["size"]): each for each in report.pop("gains")}
    assert report == json.loads(path.read_text()) and report["format"] == 1
    assert {each["collective"] for each in report["rules"]} == {name for name, _ in gains}
    expected = choices(cluster, TWO_NODES, sweep)
    for case, each in gains.items():
        assert (each["baseline"], each["baseline_origin"]) == (expected[case], "built-in")
        expected[case] = each["algorithm"]
    assert choices(cluster, TWO_NODES, sweep, GCOLL_TUNING=path) == expected


def test_tuning_changes_nothing_at_sizes_that_it_did_not_measure(cluster):
    """The table in force has a poor choice, so that there is usually a gain to write."""
    path = table_with(cluster)
    first = rule("relayed", collective="alltoall", max_bytes=100)
    last = rule("bruck", collective="alltoall", max_bytes=1 << 20)
    site = table_with(cluster, first, last)
    result = tune(cluster, f"GCOLL_TUNING={site} {ONE_NODE}", path, "-c alltoall -b 1K -e 1K")
    *gains, summary, _ = output_of(result).splitlines()
    assert f"clearly faster at {len(gains)} of 1 sizes" in summary
    assert all("as the table choice, bruck" in line for line in gains)
    rules = json.loads(path.read_text())["rules"]
    assert (rules[0], rules[-1]) == (first, last)
    assert [each["max_bytes"] for each in rules[1:-1]] == [256, 1024] * len(gains)


@pytest.mark.parametrize(
    ("name", "advice"), [("alltoallv", "rules for alltoall;"), ("sendrecv", "no algorithms")]
)
def test_what_has_no_rules_of_its_own_is_not_tuned(cluster, name, advice):
    path = fresh_directory(cluster) / "new.json"
    result = tune(cluster, ONE_NODE, path, f"-c allreduce,{name}")
    assert advice in sentences_of(result)[0] and not path.exists()


@pytest.mark.parametrize("options", ["-c barrier", "-c allreduce -b 1 -e 2"])
def test_tuning_nothing_keeps_the_table(cluster, options):
    path = table_with(cluster, rule("ring"))
    assert "nothing to measure" in "".join(sentences_of(tune(cluster, ONE_NODE, path, options)))
    assert json.loads(path.read_text())["rules"] == [rule("ring")]


@pytest.mark.parametrize("text", ["my notes\n", '{"rules": 3}', ""])
def test_a_file_that_is_no_table_is_not_overwritten(cluster, text):
    path = table_with(cluster)
    path.write_text(text)
    result = tune(cluster, ONE_NODE, path, "-e 8")
    assert any("another --output" in sentence for sentence in sentences_of(result))
    assert path.read_text() == text


def test_the_table_steers_the_choice_and_the_variable_beats_it(cluster):
    path = table_with(
        cluster, rule("ring", nodes=2), rule("double-tree", max_bytes=64), rule("halving-doubling")
    )

    def chosen(**env):
        measured = results(cluster, ONE_NODE, "-b 64 -e 128", GCOLL_TUNING=path, **env)
        return [each["algorithm"] for each in measured]

    assert chosen() == ["double-tree", "halving-doubling"]
    assert chosen(GCOLL_ALGORITHM="allreduce:ring") == ["ring", "ring"]
    cluster.set_plugstack(cluster.plugstack_line(arguments="algorithm=allreduce:ring"))
    measured = results(cluster, TWO_NODES, "-b 64 -e 64", GCOLL_ALGORITHM="")
    assert [each["algorithm"] for each in measured] == ["ring"]


def test_nodes_with_different_tables_are_caught_at_launch(cluster):
    for node, algorithm in [("n1", "ring"), ("n2", "double-tree")]:
        source = table_with(cluster, rule(algorithm))
        cluster.on_node(node, f"install -m 644 {source} /etc/slurm/tuning.json")
    result = bench(cluster, f"{TWO_NODES} -w n1,n2", "-e 8", GCOLL_TUNING="/etc/slurm/tuning.json")
    assert "n1 and n2 have different tuning tables" in sentences_of(result)[0]


@pytest.mark.parametrize(
    ("bad", "advice"),
    [
        (rule("rign"), "rule 2 of the tuning table names the algorithm 'rign'"),
        (rule("ring", collective="all_reduce"), "the collective 'all_reduce'"),
        (rule("ring", collective="barrier"), "follows the rules for allreduce"),
        (rule("ring", maxbytes=4), "maxbytes"),
        (rule("ring", max_bytes="4K"), "rule 2"),
    ],
)
def test_a_bad_rule_is_named(cluster, bad, advice):
    result = bench(cluster, ONE_NODE, "-e 8", GCOLL_TUNING=table_with(cluster, rule("ring"), bad))
    assert result.returncode != 0 and advice in result.stderr, result.stderr


def test_a_misspelt_variable_lists_the_algorithms(cluster):
    result = bench(cluster, ONE_NODE, "-e 8", GCOLL_ALGORITHM="rign")
    assert result.returncode != 0
    assert "GCOLL_ALGORITHM names 'rign'" in result.stderr and "double-tree" in result.stderr
