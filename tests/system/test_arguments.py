"""A bad call is rejected and changes nothing, and ranks that disagree are told so."""

import os
import re
import zlib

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
DISAGREEMENTS = ["other-collective", "other-count", "other-root", "all-roots", "swapped-counts"]
LAUNCHERS = ["gcoll run -n 4", "srun --gcoll -N2 -n4"]


@pytest.mark.parametrize("scenario", ACCEPTED_OR_REJECTED)
def test_the_communicator_stays_usable(cluster, build, scenario):
    assert_right(cluster.run(f"{LAUNCHERS[1]} {build('arguments')} {scenario}", timeout=10), 4)


@pytest.mark.parametrize("scenario", DISAGREEMENTS)
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_ranks_that_disagree_are_told_both_calls(cluster, build, launcher, scenario):
    assert_right(cluster.run(f"{launcher} {build('arguments')} {scenario}", timeout=10), 4)


@pytest.mark.parametrize("algorithm", ["pairwise", "aggregated", "bruck", "relayed"])
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_alltoallv_counts_that_disagree_are_caught(cluster, build, launcher, algorithm):
    command = f"{launcher} {build('arguments')} other-block"
    assert_right(cluster.run(command, env={"GCOLL_ALGORITHM": algorithm}, timeout=10), 4)


@pytest.mark.parametrize("scenario", ["block-left-out", "sparse-and-late"])
def test_a_pairwise_alltoallv_tells_a_missing_block_from_a_late_one(cluster, build, scenario):
    command = f"{LAUNCHERS[1]} {build('arguments')} {scenario}"
    assert_right(cluster.run(command, env={"GCOLL_ALGORITHM": "pairwise"}, timeout=10), 4)


@pytest.mark.parametrize("scenario", ["far-ahead", "freed-at-once"])
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_rank_that_has_gone_on_is_still_found_out(cluster, build, launcher, scenario):
    command = f"{launcher} {build('arguments')} {scenario}"
    assert_right(cluster.run(command, env={"GCOLL_ALGORITHM": "direct"}, timeout=10), 4)


@pytest.mark.parametrize(
    ("launcher", "algorithms"),
    [
        ("gcoll run -n 16", ""),
        ("gcoll run -n 2", ""),
        ("srun --gcoll -N4 -n16", ""),
        ("srun --gcoll -N4 -n4", ""),
        ("srun --gcoll -N3 -n11 -m cyclic", "ring,pipeline,direct,pairwise"),
        ("srun --gcoll -N3 -n8", "relayed"),
    ],
)
def test_random_disagreements_end_in_the_error(request, cluster, build, launcher, algorithms):
    """DISAGREEMENT_SEEDS in the environment is how many each layout gets."""
    seeds = int(os.environ.get("DISAGREEMENT_SEEDS", "60"))
    first = zlib.crc32(request.node.name.encode())
    command = f"{launcher} {build('disagreements')} {first} {seeds}"
    result = cluster.run(command, env={"GCOLL_ALGORITHM": algorithms}, timeout=60 + seeds)
    assert_right(result, int(re.search(r"-n ?(\d+)", launcher)[1]))
    print(result.stdout)
    assert int(re.search(r"rank 0 is right: (\d+) errors in the call", result.stdout)[1]) > 0
