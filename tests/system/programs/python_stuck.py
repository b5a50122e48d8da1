"""Each rank waits for the file "go" in another way, under the name of that way."""

import ctypes
import os
import signal
import sys
import threading
import time

rank = int(os.environ["GCOLL_RANK"])


def ready():
    open(str(rank), "w").close()


def waiting():
    return not os.path.exists("go")


def in_python():
    ready()
    while waiting():
        sum(sorted(range(1000), key=lambda n: -n))


def in_c_with_the_gil():
    ready()
    ctypes.PyDLL(None).system(b"until [ -e go ]; do sleep 0.1; done")


def on_a_lock():
    def in_a_thread():
        while waiting():
            time.sleep(0.05)

    thread = threading.Thread(target=in_a_thread)
    thread.start()
    ready()
    thread.join(1000)


def under_an_odd_name():
    source = "import time\nready()\nwhile waiting(): time.sleep(0.05)"
    exec(compile(source, 'a", line 7 in b\n\x1b[2J{$(id)}', "exec"))


def with_its_descriptors_reused():
    os.closerange(3, 100)
    files = [open(f"own{i}", "w") for i in range(4)]
    ready()
    while waiting():
        time.sleep(0.05)
    assert not any(os.fstat(file.fileno()).st_size for file in files)


def stopped():
    ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(-1), 0, 0, 0)  # PR_SET_PTRACER_ANY
    ready()
    os.kill(os.getpid(), signal.SIGSTOP)
    assert not waiting()


globals()[sys.argv[1 + rank]]()
sys.stdout.write("finished\n")
