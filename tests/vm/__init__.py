"""Two virtual machines with soft-RoCE, NUMA nodes and real Slurm."""
