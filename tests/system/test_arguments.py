"""A bad call is rejected and changes nothing, and ranks that disagree are told so."""

import pytest
from steps import assert_right

ACCEPTED_OR_REJECTED = [
    "bad-values",
    "overlaps",
    "own-address",
    "active-requests",
    "split",
    "create",
]
DISAGREEMENTS = ["other-collective", "other-count", "other-root", "all-roots"]
LAUNCHERS = ["gcoll run -n 4", "srun --gcoll -N2 -n4"]


@pytest.mark.parametrize("scenario", ACCEPTED_OR_REJECTED)
def test_the_communicator_stays_usable(cluster, build, scenario):
    assert_right(cluster.run(f"{LAUNCHERS[1]} {build('arguments')} {scenario}", timeout=10), 4)


@pytest.mark.parametrize("scenario", DISAGREEMENTS)
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_ranks_that_disagree_are_told_both_calls(cluster, build, launcher, scenario):
    assert_right(cluster.run(f"{launcher} {build('arguments')} {scenario}", timeout=10), 4)


@pytest.mark.parametrize("algorithm", ["pairwise", "aggregated", "bruck"])
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_alltoallv_counts_that_disagree_are_caught(cluster, build, launcher, algorithm):
    command = f"{launcher} {build('arguments')} other-block"
    assert_right(cluster.run(command, env={"GCOLL_ALGORITHM": algorithm}, timeout=10), 4)


@pytest.mark.parametrize("scenario", ["block-left-out", "sparse-and-late"])
def test_a_pairwise_alltoallv_tells_a_missing_block_from_a_late_one(cluster, build, scenario):
    command = f"{LAUNCHERS[1]} {build('arguments')} {scenario}"
    assert_right(cluster.run(command, env={"GCOLL_ALGORITHM": "pairwise"}, timeout=10), 4)
