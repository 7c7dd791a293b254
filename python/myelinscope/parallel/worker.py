"""A worker process: it runs the calls from standard input, and exits when that is closed.

Its arguments name modules to import while it waits for the first call.
"""

import contextlib
import gc
import os
import pickle
import signal
import sys
import traceback
from importlib import import_module

from myelinscope.errors import MyelinscopeError
from myelinscope.parallel.threads import thread_budget


def main() -> None:
    """Serve calls."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A library's output must not corrupt the replies.
    gc.set_threshold(100_000)  # Imports and GeoJSON allocate many objects and almost no cycles.
    for module in sys.argv[1:]:
        import_module(module)
    with contextlib.suppress(EOFError, BrokenPipeError):
        _open_log_streams(pickle.load(sys.stdin.buffer))
        while True:
            pickle.dump(_execute_request(), replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()


def _open_log_streams(log: str) -> None:
    with contextlib.suppress(OSError), open(log, "ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)


def _execute_request() -> tuple[bool, object]:
    function, arguments, thread_count = pickle.load(sys.stdin.buffer)
    thread_budget.set(thread_count)
    try:
        return True, function(*arguments)
    except Exception as error:
        with contextlib.suppress(OSError):  # The disk may be full.
            traceback.print_exc()
        survives_pickling = type(error).__module__ == "builtins" or isinstance(error, MyelinscopeError)
        return False, error if survives_pickling else RuntimeError(repr(error))


if __name__ == "__main__":
    main()
