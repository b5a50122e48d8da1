"""The examples in README.md and docs/ compile and run. test_python.py and test_torch_backend.py run
those in Python."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from gpu_doubles import TOP, doubles, workshop  # noqa: F401
from steps import fresh_directory, output_of
from test_gpu import NCCL, launch  # noqa: F401


def examples(language):
    return [
        pytest.param(text, id=f"{page.name}-{index}")
        for page in [TOP / "README.md", *sorted(TOP.glob("docs/*.md"))]
        for index, text in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)
        )
    ]


C_PROGRAM = """#include <stdio.h>
#include <gcoll.h>
%s
int main(void)
{
    float in[1] = { 1 }, out[1] = { 0 };
    size_t count = 1;
    %s
    { %s }
    printf("%%g [%%s]\\n", out[0] + 0 * in[0] * count, gcoll_last_error());
}
"""

# The doubles cannot launch an application's kernels, so these are copies on the default stream.
KERNELS = {
    "produce": "cudaMemcpy(data, in, 4, cudaMemcpyHostToDevice);",
    "consume": "cudaMemcpy(out, data, 4, cudaMemcpyDeviceToHost);",
}
WITH_STREAM = """gcoll_comm *world; void *data; cudaStream_t stream = NULL;
    gcoll_comm_get("world", &world);
    cudaSetDevice(atoi(getenv("GCOLL_TASK_DEVICE")));
    cudaMalloc(&data, 4);"""
AFTER_A_FAILURE = """gcoll_comm *comm, *survivors; double state[2] = { 0 };
    int result = GCOLL_ERR_PEER;
    gcoll_comm_get("world", &comm);"""


@pytest.mark.parametrize("text", examples("c"))
def test_c(launch, workshop, doubles, text):  # noqa: F811
    includes = "".join(re.findall(r"^#include.*\n", text, re.M))
    body = re.sub(
        r"^(\w+)<<<.*", lambda call: KERNELS[call[1]], text.replace(includes, ""), flags=re.M
    )
    before = ""
    if "nccl" in text or "stream" in text:
        includes += "#include <stdlib.h>\n#include <cuda_runtime_api.h>\n#include <nccl.h>\n"
    if "nccl" in text:
        body += "int size = 0; ncclCommCount(comm, &size); out[0] = size;"
    if "stream" in text:
        before = WITH_STREAM
    if "shrink" in text:
        before = AFTER_A_FAILURE
        body += "out[0] = result == GCOLL_OK ? gcoll_size(comm) : result;"
    source = workshop.folder / "manual_example.c"
    source.write_text(C_PROGRAM % (includes, before, body))
    linked = [doubles / "nccl/libnccl.so.2", doubles / "cuda/libcuda.so.1"]
    program = workshop.program("manual_example", source, *linked)
    assert output_of(launch("srun --gcoll-mesh=tp=2 -N2", program, NCCL)) == "2 []\n" * 2


@pytest.mark.parametrize("text", examples("fortran"))
def test_fortran(cluster, prefix, text):
    uses, rest = text.split("\n", 1)
    declarations = "real(8) :: a(1) = 1, b(1)\ninteger :: status"
    directory = fresh_directory(cluster)
    (directory / "example.f90").write_text(
        f"{uses}\nuse iso_c_binding\n{declarations}\n{rest}print *, status, nint(b)\nend\n"
    )
    command = f"cd {directory}; gfortran {prefix}/include/gcoll.f90 example.f90 -L{prefix}/lib"
    command += f" -Wl,-rpath,{prefix}/lib -lgcoll && srun --gcoll -N2 ./a.out"
    assert output_of(cluster.run(command)).split() == ["0", "2"] * 2


@pytest.mark.parametrize("text", examples("ini"))
def test_gcoll_conf(cluster, hello, text):
    cluster.set_gcoll_conf(text)
    try:
        assert output_of(cluster.run(f"srun --gcoll {hello}")).count(" of 1,") == 1
    finally:
        cluster.set_gcoll_conf("")


@pytest.mark.parametrize("text", examples("json"))
def test_tuning_table(cluster, hello, text):
    table = fresh_directory(cluster) / "tuning.json"
    table.write_text(text)
    result = cluster.run(f"srun --gcoll {hello}", env={"GCOLL_TUNING": table})
    assert output_of(result).count(" of 1,") == 1


# What the other commands need, and where they are run.
RUN_ELSEWHERE = re.compile(
    r"""^(sudo|autoreconf|make|tar|ln|cat|echo|install|scontrol|sysctl)\b  # root: tests/packaging
    | ^(tests/|gpu-check/)          # the tests and benchmarks themselves
    | container|apptainer           # a container runtime: tests/packaging/run --apptainer
    | ^pip|python|torchrun          # PyTorch: test_torch.py, test_python.py""",
    re.X,
)


def commands_of(text):
    lines = [re.sub(r"\s+# .*", "", line) for line in text.replace("\\\n", "").splitlines()]
    return [line for line in lines if line and not RUN_ELSEWHERE.search(line)]


@pytest.mark.parametrize("text", [each for each in examples("sh") if commands_of(each.values[0])])
def test_commands(cluster, prefix, hello, text):
    directory = fresh_directory(cluster)
    (directory / "examples").symlink_to(TOP / "examples")
    for name in "app", "survive", *re.findall(r"\./([\w-]+-program)\b", text):
        shutil.copy(hello, directory / name)
    lstopo = ["lstopo-no-graphics", "--input", "pack:2 core:8 pu:1", directory / "node.xml"]
    subprocess.run(lstopo, check=True)
    environment = {"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}
    for command in commands_of(text):
        # The manual's machines are larger than this one.
        command = re.sub(
            r"-N16 \S+ gcoll tune", "-N2 gcoll tune --max=64 --milliseconds=1", command
        )
        command = command.replace("--cpus 0-31", f"--cpus {min(os.sched_getaffinity(0))}")
        command = command.replace("gcoll bench", "gcoll bench --milliseconds=1")
        command = command.replace("gcoll check", "gcoll check --milliseconds=20")
        command = re.sub(r"^srun (?=--gcoll-mesh)", "srun -n8 ", command)
        result = cluster.run(f"cd {directory} && {command}", env=environment)
        # A limit of this machine may be a problem to the doctor, and its load to the check.
        examines = re.search("doctor|gcoll check", command)
        examined = examines and result.returncode == 1 and "problem" in result.stdout
        assert result.returncode == 0 or examined, f"{command}: {result.stderr}"


def test_links_lead_somewhere():
    for page in [TOP / "README.md", *TOP.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", page.read_text()):
            path = Path(page.parent / target) if target else page
            assert path.exists(), f"{page.name} links to {target}"
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert not anchor or anchor in anchors, f"{page.name} links to {target}#{anchor}"
