"""Bad input, signals, timeouts and failing ranks. It needs two ranks."""

import copy
import itertools
import os
import pickle
import signal
import weakref

import gcoll
import numpy as np
from python_checks import gate, once_waiting, raises, run_checks, until

world = gcoll.comm("world")
rank = world.rank


def check_bad_input_changes_nothing():
    good, frozen, four = np.zeros(2), np.zeros(2), np.zeros(4)
    frozen.flags.writeable = False
    # Only one rank calls, so a rejected call that took a number would spoil the barrier.
    for call, pattern in [
        (lambda: world.allreduce(four[::2]), "`array` is not contiguous.*ascontiguousarray"),
        (lambda: world.allreduce(four.reshape(2, 2).T), "not contiguous"),
        (lambda: world.allreduce(frozen), "`array` is read-only"),
        (lambda: world.allreduce(good, frozen), "`out` is read-only"),
        (lambda: world.broadcast(b"text", root=1), "read-only"),
        (lambda: world.recv(frozen, 1), "read-only"),
        *[
            (lambda t=dtype: world.allreduce(np.zeros(2, t)), f"unsupported type {np.dtype(dtype)}")
            for dtype in ("complex64", "int16", "bool", "object", ">f4", "datetime64", "<U1")
        ],
        (lambda: world.allreduce(good[0]), r"is a NumPy scalar.*numpy.array\(value\)"),
        (lambda: world.allreduce([1.0]), "`array` is a list"),
        (lambda: world.allreduce(good, good.astype("f")), "float64 and `out` is float32"),
        (lambda: world.allreduce(good, four), "has 2 elements and `out` has 4"),
        (lambda: world.allreduce(four[:3], four[1:]), "overlap"),
        (lambda: world.allreduce(good, op="mean"), "'mean' is no operation; use one of sum"),
        (lambda: world.allreduce(good, op="band"), "is bitwise"),
        (lambda: world.allgather(good, np.zeros(3)), "`out` has 3 elements; give 4"),
        (lambda: world.gather(good), "`out` is a NoneType"),
        (lambda: world.gather(four, good), "`out` has 2 elements; give 8"),
        (lambda: world.scatter(good, four), "`array` has 2 elements; give 8"),
        (lambda: world.reduce_scatter(good, four), "`array` has 2 elements; give 8"),
        (lambda: world.alltoall(np.zeros(3)), "a multiple of the 2 ranks"),
        (lambda: world.allgatherv(good, four, [2]), "give 2 integers"),
        (lambda: world.allgatherv(good, four, [2, -1]), "of 0 or more"),
        (lambda: world.allgatherv(good, four, [2, 1.5]), "give 2 integers"),
        (lambda: world.allgatherv(good, four, [3, 1]), r"`counts\[0\]` is 3"),
        (lambda: world.allgatherv(good, four, [2, 2], [0, 3]), "reach to 5"),
        (lambda: world.alltoallv(good, four, [1, 2], [1, 1]), "`array` has 2 .* reach to 3"),
        (lambda: world.broadcast(good, root=2), "root 2 is no rank of 'world'"),
        (lambda: world.broadcast(good, root=1 << 32), "at most 32 bits"),
        (lambda: world.send(good, "1"), "`peer` is '1'; give an integer"),
        (lambda: world.create([]), "is not listed"),
        (lambda: gcoll.comm("tp"), "no communicator 'tp'; use world"),
        (lambda: gcoll.comm("world\0"), "no communicator"),
    ]:
        if rank == 0:
            with raises(gcoll.ArgumentError, pattern):
                call()
    world.barrier()


def check_what_is_freed_or_active_is_refused():
    alone = world.create([rank])
    request = alone.prepare.recv(np.zeros(1), 0)
    with raises(gcoll.StateError, "already active"):
        gcoll.start_all([request, request])
    request.start()
    for call in request.start, request.free, alone.free, lambda: gcoll.start_all([request]):
        with raises(gcoll.StateError, "active"):
            call()
    alone.send(np.ones(1), 0)
    request.wait()
    for _ in range(2):
        request.free()
        alone.free()
    for call in request.start, alone.barrier:
        with raises(gcoll.StateError, "was freed"):
            call()
    with raises(TypeError, "belongs to its process"):
        pickle.dumps(world)
    with raises(TypeError, "cannot be copied"):
        copy.copy(request)


def check_ctrl_c_aborts_a_call():
    for count in 1, 0:
        pair = world.create([0, 1])
        if rank == 0:
            once_waiting(lambda: os.kill(os.getpid(), signal.SIGINT))
            with raises(KeyboardInterrupt, ""):
                pair.allreduce(np.zeros(count))
        with raises(gcoll.AbortedError, "rank 0 on n. called gcoll_comm_abort"):
            pair.recv(np.zeros(1), 1 - rank)
        pair.free()


def check_a_wait_outlives_signals_and_timeouts():
    value = np.ones(1)
    request = world.prepare.allreduce(value)
    if rank == 0:
        request.start()
        for timeout in 0, 0.02:
            with raises(gcoll.DeadlineError, "allreduce on 'world' did not end within"):
                request.wait(timeout)
        once_waiting(lambda: os.kill(os.getpid(), signal.SIGINT))
        with raises(KeyboardInterrupt, ""):
            request.wait()
        # The other rank starts only after this handler has run, inside the wait.
        signal.signal(signal.SIGUSR1, lambda *_: gate("handled").touch())
        # This goes to the helping thread, so it interrupts no system call of the main one.
        once_waiting(lambda: signal.raise_signal(signal.SIGUSR1))
    else:
        until(gate("handled").exists)
        request.start()
    request.wait()
    assert value == 2


def check_a_timeout_leaves_out_a_suspension():
    request = world.prepare.barrier()
    if rank == 0:
        request.start()
        resume = f"kill -STOP {os.getpid()}; sleep 4; kill -CONT {os.getpid()}"
        once_waiting(lambda: os.system(f"{resume}; sleep 0.2; touch {gate('resumed')}"))
        request.wait(timeout=3.9)
    else:
        until(gate("resumed").exists)
        request.start()
        request.wait()


def check_a_detached_request_needs_no_further_call():
    values = np.ones(4 << 20)
    request = world.prepare.allreduce(values)
    request.start()
    if rank == 0:
        request.detach()
        until(gate("finished").exists)
    request.wait()
    gate("finished").touch()
    assert (values == 2).all()


def check_a_detached_request_that_is_dropped_lets_go_at_its_end():
    pair, values = world.create([0, 1]), np.ones(4 << 20)
    request = pair.prepare.allreduce(values)
    request.start()
    request.detach()
    held = weakref.ref(request)
    del request
    until(lambda: held() is None)
    assert (values == 2).all()
    until(lambda: is_freed(pair))
    world.barrier()


def is_freed(comm):
    try:
        comm.free()
    except gcoll.StateError:
        return False
    return True


def check_errors_use_a_given_name_as_plain_text():
    pair = world.create([0, 1])
    for name, pattern in ("", "the name is empty"), ("a\0b", "is no name"), (7, "is no name"):
        with raises(gcoll.ArgumentError, pattern):
            pair.set_name(name)
    pair.set_name("%n\n\u00e9" + "x" * 5000)
    pair.abort()
    with raises(gcoll.AbortedError, r"barrier on '%n\?\?x+' failed"):
        pair.barrier()


def check_disagreement_is_named():
    def zeros(count, dtype="float64"):
        return np.zeros(count, dtype)

    differing = [
        lambda comm: comm.allreduce(zeros(1 + rank)),
        lambda comm: comm.allreduce(zeros(2 * rank)),
        lambda comm: comm.allreduce(zeros(0, ["int32", "float32"][rank])),
        lambda comm: comm.allreduce(zeros(0), op=["sum", "max"][rank]),
        lambda comm: comm.alltoall(zeros(0)) if rank else comm.barrier(),
        lambda comm: comm.broadcast(zeros(1), root=rank),
        lambda comm: comm.broadcast(zeros(1), root=1 - rank),
        lambda comm: comm.broadcast(zeros(0), root=rank),
        lambda comm: comm.reduce(zeros(1), root=1 - rank),
        lambda comm: comm.allgatherv(zeros(1), zeros(2), [1, rank]),
        lambda comm: comm.alltoallv(zeros(2), zeros(2), [1, 1], [1 - rank, 1]),
    ]
    for call, prepared in itertools.product(differing, (False, True)):
        pair = world.create([0, 1])
        with raises(gcoll.MismatchError, "ranks disagree about collective number 0"):
            if request := call(pair.prepare if prepared else pair):
                request.start()
                request.wait()
            pair.barrier()


def check_a_forked_child_is_refused():
    if (child := os.fork()) == 0:
        with raises(gcoll.ClaimedError, "--ntasks-per-node"):
            world.barrier()
        os._exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    world.barrier()


def check_a_rank_that_exits_is_named():
    if rank == 0:
        with raises(gcoll.PeerError, "barrier on 'world' failed: rank 1 on n."):
            world.barrier()
        survivors = world.shrink()
        assert (survivors.rank, survivors.size) == (0, 1)
        survivors.barrier()


run_checks(globals())
