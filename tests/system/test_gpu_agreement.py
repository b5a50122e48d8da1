"""On device buffers too, ranks that disagree are told so, and reductions round only once."""

import pytest
from gpu_doubles import cuda_root, doubles, workshop  # noqa: F401
from test_gpu import BOTH_PATHS, MISMATCH, NCCL, TIMEOUT, assert_told, launch, rules  # noqa: F401


@BOTH_PATHS
@pytest.mark.parametrize(("scenario", "sent"), [("block-counts", 4), ("empty-block", 0)])
def test_a_pairwise_block_of_another_count_is_found(launch, rules, libraries, scenario, sent):  # noqa: F811
    result = launch("gcoll run -n 3", f"{rules} {scenario}", libraries)
    assert_told(result, 3, MISMATCH, f"sends {sent} elements to rank 2", "expects 5")


@BOTH_PATHS
def test_no_wait_succeeds_if_one_rank_gives_another_operation(launch, rules, libraries):  # noqa: F811
    result = launch("gcoll run -n 5", f"{rules} operations", libraries)
    assert_told(result, 5, MISMATCH, "int32, max", "int32, sum")


@BOTH_PATHS
def test_halves_accumulate_in_float32(launch, rules, libraries):  # noqa: F811
    result = launch("gcoll run -n 3", f"{rules} halves", libraries)
    assert result.returncode == 0, result.stderr
    assert_told(result, 3, 0)


def test_the_deadline_ends_a_stream_that_waits_for_a_started_request(launch, rules):  # noqa: F811
    command = f"{rules} absence-unattended"
    result = launch("gcoll run -n 2", command, NCCL, GCOLL_COLLECTIVE_TIMEOUT="2")
    assert_told(result, 1, TIMEOUT, "seconds: rank 1 on")
