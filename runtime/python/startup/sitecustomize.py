"""Python imports this at start-up, because gcoll has added its folder to a task's PYTHONPATH.

It prepares the process for `gcoll status --stacks`, takes the folder off sys.path, and then runs
the sitecustomize that it hides. Any Python must be able to read this file, also Python 2.
"""

import os
import sys

# Python 2 empties a module that loses its last reference.
_this = sys.modules.pop(__name__)
_folder = os.path.dirname(os.path.abspath(__file__))
try:
    # A program that embeds Python without _signal keeps the signals to itself.
    if sys.hexversion >= 0x03080000 and "GCOLL_AGENT" in os.environ and "_signal" in sys.modules:
        __import__("_gcoll_stacks").prepare()
except Exception:
    pass  # The program matters more than its stacks, and `gcoll status` says that they are missing.
sys.path[:] = [entry for entry in sys.path if entry != _folder]
# If there is none, the site module ignores the ImportError, as it would have without this file.
__import__(__name__)
