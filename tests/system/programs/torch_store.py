"""gcoll://'s store on three nodes, beside a TCPStore for what c10d's contract is."""

import os
import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist

SHORT = timedelta(seconds=0.3)


def outcome(call):
    try:
        return call()
    except dist.DistStoreError:
        return "timeout"


def script(store):
    """The results of calls that go through PyTorch's C++, as a backend's do."""
    before = store.num_keys()
    return [
        store.check(["a"]),
        store.set("a", b"\0\xff"),
        store.get("a"),
        store.set("größe", ""),
        store.get("größe"),
        store.append("b", "x"),
        store.append("b", "y"),
        store.multi_set(["c", "d"], ["1", "2"]),
        store.multi_get(["b", "c", "d"]),
        store.add("c", -5),
        store.add("e", 1 << 40),
        store.get("e"),
        store.compare_set("f", "wrong", "new"),
        store.check(["f"]),
        store.compare_set("f", "", "first"),
        store.compare_set("f", "wrong", "new"),
        store.compare_set("f", "first", "new"),
        store.check(["a", "f"]),
        store.num_keys() - before,
        store.delete_key("f"),
        store.delete_key("f"),
        store.check(["a", "f"]),
        store.wait(["a", "b"], timedelta(milliseconds=200)),
        outcome(lambda: store.wait(["a", "f"], SHORT)),
        store.set_timeout(SHORT),
        outcome(lambda: store.get("f")),
        store.set_timeout(timedelta(seconds=60)),
        store.clone().get("a"),
        store.set("long", b"z" * (4 << 20)),
        len(store.get("long")),
    ]


def all_reduce_check(group=None):
    value = torch.ones(1)
    dist.all_reduce(value, group=group)
    assert value == dist.get_world_size(group)


dist.init_process_group("gloo", "gcoll://")
rank, size = dist.get_rank(), dist.get_world_size()
store = dist.distributed_c10d._get_default_store()
all_reduce_check(dist.new_group(backend="gcoll"))
all_reduce_check()
if rank == 1:
    theirs = script(dist.PrefixStore("own", dist.TCPStore("127.0.0.1", 0, 1, True)))
    ours = script(store)
    assert ours == theirs, [pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1]]
    for refused in lambda: store.add("b", 1), lambda: store.set("huge", b"z" * (9 << 20)):
        try:
            refused()
        except dist.DistStoreError as error:
            assert "no number" in str(error) or "8 MiB" in str(error), error
        else:
            raise AssertionError("the store took it")
dist.barrier()

# A thread that waits holds up no other.
waiter = threading.Thread(target=store.wait, args=([f"woken{(rank + 1) % size}"],))
waiter.start()
for turn in range(20):
    store.add("counter", 1)
    if rank == turn % size:
        store.set("turn", str(turn))
    dist.barrier()
    assert store.multi_get(["counter", "turn"]) == [b"%d" % ((turn + 1) * size), b"%d" % turn]
    dist.barrier()
store.set(f"woken{rank}", "")
waiter.join()

dist.destroy_process_group()
dist.init_process_group("cpu:gloo,cuda:gcoll", "gcoll://")
store = dist.distributed_c10d._get_default_store()
assert not store.check(["counter"])
all_reduce_check()

# The other nodes' keys outlast their tasks.
store.set(f"pid{rank}", str(os.getpid()))
for other in range(1, size) if rank == 0 else ():
    while os.path.exists(f"/proc/{int(store.get(f'pid{other}'))}"):
        time.sleep(0.05)
    time.sleep(0.5)
    assert [store.add(f"late{other}.{key}", key) for key in range(20)] == [*range(20)]
print("the store is right")
