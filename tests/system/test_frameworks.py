"""The recipes of docs/frameworks.md run as printed, and each trains one model on two nodes."""

import re
from pathlib import Path

import pytest
from python_package import TOP, emptied, pip, wheel
from steps import fresh_directory, output_of

pytestmark = pytest.mark.slow

# Each step over all four samples halves the distance from 0 to [1, 2, 3, 4], without rounding.
# Ranks that do not share out the samples, or do not average their gradients, end elsewhere.
WEIGHTS = [target * (1 - 0.5**3) for target in (1, 2, 3, 4)]

# Of each command in the manual: its script, its launcher, the number of ranks and the backend.
RECIPES = [
    ("with_trainer.py", "python", 2, "gcoll"),
    ("with_trainer.py", "torchrun", 4, "gcoll"),
    ("with_accelerate.py", "accelerate", 4, "gcoll"),
    ("with_lightning.py", "python", 2, "gcoll"),
    ("with_deepspeed.py", "python", 2, "gcoll"),
    ("with_submitit.py", "python", 2, "gloo"),
    ("with_jax.py", "python", 2, "cpu"),
]


def read_manual():
    """Gives the files by name, and the commands by their script and launcher."""
    page = (TOP / "docs" / "frameworks.md").read_text()
    files, commands = {}, {}
    for comment, code in re.findall(r"^```python\n((?:# [^\n]*\n)+)(.*?)^```", page, re.S | re.M):
        lines = re.sub(r"^# ", "", comment, flags=re.M)
        for line in re.split(r"(?<!\\)\n", lines.strip()):
            name = re.search(r"\w+\.py", line)[0]
            files[name] = code
            if line != name:
                commands[name, re.search(r"python|torchrun|accelerate", line)[0]] = line
    return files, commands


FILES, COMMANDS = read_manual()


@pytest.fixture(scope="module")
def env(pytestconfig):
    torch, python = pytestconfig.getoption("torch"), pytestconfig.getoption("frameworks")
    if not (torch and python):
        pytest.skip("needs --torch=PYTHON and --frameworks=PYTHON, which adds the frameworks to it")
    target = emptied(pytestconfig, "beside-frameworks")
    pip(python, "install", f"--target={target}", wheel(pytestconfig))
    return {
        "PATH": f"{Path(python).parent}:{Path(torch).parent}:/usr/bin:/bin",
        "PYTHONPATH": str(target),
        "OMP_NUM_THREADS": "1",
    }


def test_no_recipe_is_left_out():
    assert set(COMMANDS) == {(script, launcher) for script, launcher, *_ in RECIPES}


@pytest.mark.parametrize(("script", "launcher", "ranks", "backend"), RECIPES)
def test_a_recipe_trains_one_model(cluster, env, script, launcher, ranks, backend):
    if launcher == "torchrun":
        # It belongs to --torch's interpreter, and would start its workers with that.
        env = {**env, "PYTHON_EXEC": "python"}
    directory = fresh_directory(cluster)
    for name in "toy.py", script:
        (directory / name).write_text(FILES[name])
    result = cluster.run(f"cd {directory} && {COMMANDS[script, launcher]}", env=env, timeout=300)
    reports = re.findall(r"rank \d+ of \d+ on \S+ learnt \[.*?\]", output_of(result))
    expected = [f"rank {rank} of {ranks} on {backend} learnt {WEIGHTS}" for rank in range(ranks)]
    assert sorted(reports) == expected, result.stderr
