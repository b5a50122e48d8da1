"""Benchmarks of gcoll against MPI libraries, on the throwaway cluster. Start at `run`."""
