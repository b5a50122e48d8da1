"""Builds and installs the Python package as a user would, with no network."""

import functools
import shutil
import subprocess
import sys
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]
PROGRAMS = Path(__file__).resolve().parent / "programs"
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]


def pip(python, *arguments):
    subprocess.run([python, "-m", "pip", "--isolated", "--quiet", *arguments, *OFFLINE], check=True)


def emptied(config, name):
    directory = config.getoption("programs").resolve() / name
    shutil.rmtree(directory, ignore_errors=True)
    return directory


@functools.cache
def wheel(config):
    directory = emptied(config, "wheel")
    pip(sys.executable, "wheel", TOP, f"--wheel-dir={directory}")
    (built,) = directory.glob("gcoll-*-py3-none-any.whl")
    return built


def environment_with(config, name, requirement):
    """A virtual environment that has the system's NumPy. Gives its interpreter."""
    directory = emptied(config, name)
    options = ["--system-site-packages", "--without-pip"]
    subprocess.run([sys.executable, "-m", "venv", *options, directory], check=True)
    pip(directory / "bin" / "python", "install", requirement)
    return directory / "bin" / "python"


def manual_examples(with_torch):
    """The command in the first line of each example of the manual, and the example."""
    blocks = (TOP / "docs" / "python.md").read_text().split("```python\n")[1:]
    examples = [block.split("```")[0] for block in blocks]
    chosen = [text for text in examples if ("import torch" in text) == with_torch]
    assert chosen
    return {text.splitlines()[0].removeprefix("# "): text for text in chosen}


def run_example(cluster, command, text, env):
    (cluster.work / command.split()[-1]).write_text(text)
    result = cluster.run(command, env=env, timeout=120)
    assert result.returncode == 0, result.stderr
