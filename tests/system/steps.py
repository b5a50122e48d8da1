"""What the tests of launches share."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

from cluster import wait_until


def output_of(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def assert_right(result, ranks):
    assert output_of(result).count("is right") == ranks, result.stderr


def sentences_of(result):
    """What gcoll said about a command that failed, without Slurm's own lines."""
    assert result.returncode != 0, result.stdout
    return [line.split("gcoll: ", 1)[1] for line in result.stderr.splitlines() if "gcoll: " in line]


def variables_of(text):
    return dict(line.split("=", 1) for line in text.splitlines() if "=" in line)


def fresh_directory(cluster):
    """For the gate files of one launch."""
    directory = Path(tempfile.mkdtemp(dir=cluster.work))
    directory.chmod(0o777)
    return directory


def await_file(path):
    wait_until(path.exists, f"{path.name} to appear")


@contextlib.contextmanager
def running(cluster, command, **options):
    with cluster.start(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process):
    output, errors = process.communicate(timeout=40)
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def run_batch(cluster, options, script):
    """The job's output and errors together."""
    directory = fresh_directory(cluster)
    submission = f"sbatch -D {directory} -o output {options}"
    output_of(cluster.run(submission, input=f"#!/bin/bash\n{script}\n"))
    cluster.await_jobs()
    return (directory / "output").read_text()
