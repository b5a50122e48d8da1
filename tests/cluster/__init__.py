"""A throwaway Slurm cluster on one machine. Put tests/ on sys.path to import it."""

from .cluster import Cluster
from .network import Rail
from .sandbox import USER, enter_sandbox, in_sandbox
from .waiting import ClusterError, wait_until

__all__ = ["USER", "Cluster", "ClusterError", "Rail", "enter_sandbox", "in_sandbox", "wait_until"]
