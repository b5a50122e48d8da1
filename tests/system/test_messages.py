"""How messages travel: through shared memory, one rail or several."""

import pytest
from steps import assert_right, fresh_directory, output_of

SCENARIOS = ["order", "thousands", "flood", "mismatch", "abort-midway", "room-after-aborts"]
RAILS = [f"rail{index}" for index in range(4)]
PATHS = {
    "memory": "-N1",
    "one rail": "-N2 --gcoll-rails=rail0",
    "four rails": f"-N2 --gcoll-rails={','.join(RAILS)}",
}


@pytest.fixture(scope="module")
def railed(make_cluster):
    with make_cluster(nodes=2, rails=len(RAILS)) as running:
        yield running


@pytest.fixture
def play(railed, build):
    def run(path, scenario, timeout=30, **options):
        launch = f"srun --gcoll -K -n2 {PATHS[path]} -D {fresh_directory(railed)}"
        return railed.run(f"{launch} {build('messages')} {scenario}", timeout=timeout, **options)

    return run


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("path", PATHS)
def test_send_and_receive(play, path, scenario):
    assert_right(play(path, scenario), 2)


@pytest.mark.parametrize("ranks", [2, 5, 70])
def test_sends_within_the_credit_need_no_reader(railed, build, ranks):
    command = f"cd {fresh_directory(railed)}; gcoll run -n {ranks} {build('unread_sends')}"
    assert_right(railed.run(command), ranks)


def test_the_peer_may_be_oneself_or_nobody(play):
    assert_right(play("one rail", "oneself-and-nobody"), 2)


@pytest.mark.parametrize("env", [{}, {"GCOLL_PROGRESS": "thread"}], ids=["plain", "thread"])
@pytest.mark.parametrize("path", ["memory", "four rails"])
def test_only_the_progress_thread_advances_an_unattended_request(play, path, env):
    assert_right(play(path, "unattended", env=env), 2)


@pytest.mark.parametrize("scenario", ["order", "abort-midway"])
def test_the_progress_thread_shares_the_links(play, scenario):
    assert_right(play("four rails", scenario, env={"GCOLL_PROGRESS": "thread"}), 2)


@pytest.mark.slow
@pytest.mark.parametrize("path", ["memory", "four rails"])
def test_a_buffer_may_exceed_4_gib(play, path):
    assert_right(play(path, "over-4-gib", timeout=120), 2)


@pytest.mark.parametrize(
    "algorithm", ["recursive-doubling", "halving-doubling", "ring", "double-tree"]
)
@pytest.mark.parametrize("layout", ["-N1 -n4", "-N2 -n7 -m cyclic"])
def test_sums_round_alike_on_every_rank_and_run(railed, build, layout, algorithm):
    command = f"srun --gcoll {layout} sh -c 'for run in 1 2 3; do {build('rounding')}; done'"
    digests = output_of(railed.run(command, env={"GCOLL_ALGORITHM": algorithm})).split()
    assert digests == digests[:1] * 3 * int(layout.split()[1][2:])


def test_a_rail_that_is_slower_than_it_says_gets_less(make_cluster, build):
    with make_cluster(nodes=2, rails=len(RAILS), rate="1gbit") as pair:
        pair.rails["rail2"].throttle_switch("250mbit")
        output_of(pair.run(f"srun --gcoll -n2 {PATHS['four rails']} {build('flood')}"))
        for node in pair.nodes:
            sent = {rail: pair.counters(node, rail)[1] for rail in RAILS}
            # Its true share is 1 in 13, and an even one 1 in 4.
            assert 0.01 < sent["rail2"] / sum(sent.values()) < 0.17, sent
