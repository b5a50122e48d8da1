"""The PMIx fence must not reach a slurmstepd that is still forking."""

import pytest
from steps import output_of


@pytest.mark.slow
def test_no_launch_of_many_hangs_in_the_fence(cluster, hello):
    launches = f"for i in $(seq 60); do srun --gcoll-timeout=10 -N4 -n12 {hello} || exit; done"
    assert output_of(cluster.run(launches, timeout=180)).count(" of 12,") == 60 * 12


@pytest.mark.pmix
def test_a_firewall_before_the_helper_does_not_stop_the_launch(make_cluster, hello):
    with make_cluster(nodes=2, plugin_arguments="ports=20000-20100") as cluster:
        rule = "tcp dport 20000-20100 tcp flags == syn counter drop"
        table = (
            f"table inet closed {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}"
        )
        cluster.on_node("login", ["nft", table])
        command = f"SLURM_PMIX_DIRECT_CONN=true srun --gcoll -N2 {hello}"
        assert output_of(cluster.run(command)).count(" of 2,") == 2
        assert "packets 0 " not in cluster.on_node("login", "nft list ruleset").stdout
