"""Launching a step to see what its tasks were given."""

import json
import re
from dataclasses import dataclass

# One short write for each task, so that lines do not mix.
SHOW = """sh -c 'echo $(env | grep -E "^(GCOLL_|NCCL_|GLOO_|UCX_|FI_|OMP_|PET_|JAX_|MASTER_|CUDA_\
|LOCAL_|RANK|WORLD_|SLURM_(PROC|NODE)ID)" | grep -v ^GCOLL_EXPORTED) \
CPUS=$(grep Cpus_allowed_list /proc/self/status | cut -f2) \
POLICY=$(head -1 /proc/self/numa_maps | cut -d" " -f2)'"""


@dataclass
class Step:
    tasks: list[dict[str, str]]
    """By rank: the variables, and the real CPUS and memory POLICY."""
    report: dict
    warnings: list[str]

    def values(self, name):
        return [task.get(name) for task in self.tasks]

    def rails(self):
        return [task["rails"] for task in self.report["tasks"]]

    def unused(self, node):
        return {u["interface"]: u["reason"] for u in self.report["unused"] if u["node"] == node}


def launch(cluster, options, env=None, around="{}", report=True):
    """`around` is a shell command with {} where srun goes."""
    flag = "--gcoll-report=json" if report else "--gcoll"
    (cluster.work / "step.sh").write_text(f"srun {flag} {options} {SHOW}\n")
    result = cluster.run(around.replace("{}", "sh step.sh"), env=env, timeout=20)
    assert result.returncode == 0, result.stderr
    tasks = [dict(w.split("=", 1) for w in line.split()) for line in result.stdout.splitlines()]
    tasks.sort(key=lambda task: int(task["SLURM_PROCID"]))
    if not report:
        return Step(tasks, {}, re.findall("gcoll: warning: (.*)", result.stderr))
    (parsed,) = [json.loads(line) for line in result.stderr.splitlines() if line.startswith("{")]
    return Step(tasks, parsed, parsed["warnings"])
