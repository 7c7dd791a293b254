"""A process pool that isolates worker failures.

`multiprocessing` would re-run the caller's script in each worker, and its pools break when one worker dies.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from heapq import heappop, heappush
from itertools import count
from pathlib import Path
from typing import Any, Self

from myelinscope.errors import MyelinscopeError
from myelinscope.parallel.launch import launch_module

WORKER_BYTES = 1.5e9
WORKER_ENVIRONMENT = {
    **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"], "1"),
    # Stops glibc from returning each tile's memory to the kernel, which would zero it again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "NUMPY_MADVISE_HUGEPAGE": "0",  # A virtual machine is slow to provide huge pages, and they gain nothing here.
    "PYTHONIOENCODING": "utf-8",  # For the log.
}

_prestarted_workers: list[subprocess.Popen[bytes]] = []


class WorkerLostError(MyelinscopeError):
    """A worker crashed or hung."""


def get_default_worker_count() -> int:
    """Return the number of usable cores, within the affinity and cgroup quota, limited by the total memory."""
    from loky import cpu_count  # Imported here, so that it does not delay the prestarted worker.

    if sys.platform == "win32":
        import psutil

        memory = psutil.virtual_memory().total
    else:  # No work starts until this returns, and psutil is slow to import.
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(1, min(int(cpu_count()), int(memory / WORKER_BYTES)))


@contextlib.contextmanager
def prestart_worker(module: str) -> Iterator[None]:
    """Start a worker that imports `module` concurrently with the caller. A pool's first urgent call uses it."""
    _prestarted_workers.append(_launch_worker(module))
    try:
        yield
    finally:
        if _prestarted_workers:
            _terminate_process(_prestarted_workers.pop())


def _launch_worker(*modules: str) -> subprocess.Popen[bytes]:
    return launch_module(
        "myelinscope.parallel.worker", *modules, environment=WORKER_ENVIRONMENT, stderr=subprocess.DEVNULL
    )


def _terminate_process(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with contextlib.suppress(OSError), process:  # Leaving the block closes the pipes.
        process.wait()


class _Worker:
    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        assert process.stdin and process.stdout
        self.process = process
        self._requests = process.stdin
        self._replies = process.stdout
        pickle.dump(str(log), self._requests)  # Flushed with the first call.

    def call(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], thread_count: int, timeout_s: float
    ) -> Any:
        watchdog = threading.Timer(timeout_s, self.process.kill)
        watchdog.start()
        try:
            pickle.dump((function, arguments, thread_count), self._requests, pickle.HIGHEST_PROTOCOL)
            self._requests.flush()
            succeeded, value = pickle.load(self._replies)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            timed_out = watchdog.finished.wait(0.1)
            _terminate_process(self.process)
            raise WorkerLostError(f"gave no answer in {timeout_s:g} s" if timed_out else "crashed") from error
        finally:
            watchdog.cancel()
        if not succeeded:
            raise value
        return value


class ProcessPool:
    """A pool of lazily started processes, in which a crash or a timeout fails only the affected call.

    Args:
        jobs: The maximum number of workers.
        timeout_s: The time limit of each call.
        log: The file to which the workers' output is appended.
    """

    def __init__(self, jobs: int, timeout_s: float, log: Path) -> None:
        self._timeout_s = timeout_s
        self._log = log.resolve()
        self._lock = threading.Lock()
        self._is_closed = False
        self._threads = ThreadPoolExecutor(jobs)
        self._workers: dict[int, _Worker] = {}
        self._idle_indices = list(range(jobs))  # A heap, so that the first workers, already warm, are used first.
        self._queue: list[tuple[bool, int, Future[Any], Callable[..., Any], tuple[Any, ...]]] = []
        self._sequence = count()
        self._preloads: list[Future[Any]] = []

    def submit(self, function: Callable[..., Any], /, *arguments: Any, urgent: bool = False) -> Future[Any]:
        """Queue `function(*arguments)`, which must be picklable. An `urgent` call precedes all others."""
        future: Future[Any] = Future()
        with self._lock:
            heappush(self._queue, (not urgent, next(self._sequence), future, function, arguments))
            self._dispatch()
        return future

    def preload(self, function: Callable[..., Any], /, *arguments: Any) -> None:
        """Run the brief call `function(*arguments)` in an idle worker, whose core still counts as idle."""
        self._preloads.append(self.submit(function, *arguments))

    def _dispatch(self) -> None:
        while self._queue and (self._idle_indices or self._is_closed):
            is_deferrable, _, future, function, arguments = heappop(self._queue)
            if self._is_closed:
                future.cancel()
            if not future.set_running_or_notify_cancel():
                continue
            worker_index = self._idle_indices[0]
            try:
                if worker_index not in self._workers or self._workers[worker_index].process.returncode is not None:
                    self._workers[worker_index] = _Worker(
                        _prestarted_workers.pop() if _prestarted_workers and not is_deferrable else _launch_worker(),
                        self._log,
                    )
            except OSError as error:
                future.set_exception(WorkerLostError(f"could not start ({error.strerror})"))
            else:
                preload_count = sum(preload.running() for preload in self._preloads)
                thread_count = max(1, len(self._idle_indices) + preload_count - len(self._queue))
                self._threads.submit(
                    self._run_call, heappop(self._idle_indices), future, function, arguments, thread_count
                )

    def _run_call(
        self,
        worker_index: int,
        future: Future[Any],
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        thread_count: int,
    ) -> None:
        try:
            value = self._workers[worker_index].call(function, arguments, thread_count, self._timeout_s)
            failure = None
        except Exception as error:
            value = None
            failure = error
        with self._lock:
            heappush(self._idle_indices, worker_index)
            self._dispatch()
        if failure:
            future.set_exception(failure)
        else:
            future.set_result(value)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Cancel the queued calls and kill the workers."""
        with self._lock:
            self._is_closed = True
            self._dispatch()
        for worker in self._workers.values():
            worker.process.kill()
        self._threads.shutdown()
        for worker in self._workers.values():
            _terminate_process(worker.process)
