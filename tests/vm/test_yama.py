"""`gcoll status --stacks` under a kernel that lets a user trace only descendants."""

import json
from pathlib import Path

from cluster import wait_until
from steps import output_of

STUCK = Path(__file__).resolve().parents[1] / "system" / "programs" / "python_stuck.py"


def test_python_answers_and_a_c_program_says_why_it_cannot(guests):
    scope = "/proc/sys/kernel/yama/ptrace_scope"
    before = guests.on_node("n1", f"cat {scope}; echo 1 >{scope}").stdout.strip()
    job = f"srun --quiet --gcoll -w n1 -n1 /usr/bin/python3 {STUCK} in_c_with_the_gil"
    output_of(guests.run(f"mkdir yama; cd yama; {job} </dev/null >output 2>&1 &"))
    rows = []

    def settled():
        result = guests.run("gcoll status --stacks --json --timeout=100")
        rows[:] = json.loads(result.stdout)["steps"][0]["stacks"] if result.stdout else []
        return any("ptrace_scope is 1" in str(row["beneath"]) and row["frames"] for row in rows)

    try:
        wait_until(settled, "the stacks", 120)
    finally:
        guests.run("touch yama/go")
        guests.on_node("n1", f"echo {before} >{scope}")
    assert [frame["function"] for frame in rows[0]["frames"]] == ["in_c_with_the_gil", "<module>"]
    wait_until(lambda: guests.run("cat yama/output").stdout == "finished\n", "the job's end", 60)
