"""Runs checked allreduces, and shrinks after each failure. It reports as churn.c does."""

import array
import os
import sys
import time

import gcoll


def run_until_stopped(comm):
    members = [comm.world_rank(rank) for rank in range(comm.size)]
    listed = stops = False
    while not stops:
        sums = array.array("q", [1 << members[comm.rank], os.path.exists("stop")])
        comm.allreduce(sums)
        assert sums[0] == sum(1 << member for member in members)
        if not listed:
            print("members", *members)
        listed, stops = True, sums[1] > 0
        time.sleep(0.01)


comm = gcoll.comm()
os.chdir(sys.argv[1])
with open(str(comm.rank), "w", buffering=1) as sys.stdout:
    print("pid", os.getpid())
    while True:
        try:
            run_until_stopped(comm)
            break
        except (gcoll.PeerError, gcoll.AbortedError) as error:
            print("error", error)
        comm = comm.shrink()
    print("done")
sys.stdout = sys.__stdout__
