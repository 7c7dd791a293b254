"""Running a batch of jobs: locking the output directory, scheduling, progress, and per-image failures."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from filelock import Timeout

from myelinscope.batch.job import SCRATCH, Job
from myelinscope.errors import DeviceError, MyelinscopeError, ResultError, UsageError
from myelinscope.io.files import translate_write_errors
from myelinscope.parallel.cluster import DaskCluster
from myelinscope.parallel.pool import ProcessPool, WorkerLostError, get_default_worker_count
from myelinscope.results.directory import LOG, ResultDirectory

MAX_JOBS = 1024
STEP_TIMEOUT_S = 1800
BYTES_PER_WORKER = 2**19
"""The input size that justifies starting one more worker."""
Progress = bool | Callable[[float], object]
"""Whether to show a progress bar in a terminal, or a callback that receives the completed fraction."""
BAR_FORMAT = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}, {remaining} left]"
ProgressCallback = Callable[[float, bool], None]


@dataclass(frozen=True)
class ExecutionOptions:
    """The worker count `jobs`, the address of a Dask `scheduler`, and how to report `progress`."""

    jobs: int | None = None
    scheduler: str | None = None
    progress: Progress = False

    def __post_init__(self) -> None:
        if self.jobs is not None and not 1 <= self.jobs <= MAX_JOBS:
            raise UsageError(f"--jobs must lie between 1 and {MAX_JOBS}, not {self.jobs}.")


@dataclass
class BatchOutcome:
    """The names of a batch's images by outcome. `failed` maps each name to its error message."""

    done: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """Images whose results were already up to date."""
    failed: dict[str, str] = field(default_factory=dict)

    @property
    def finished(self) -> list[str]:
        """The sorted names in `done` and `skipped`."""
        return sorted(self.done + self.skipped)


class BatchRun(ResultDirectory):
    """A result directory, with the `outcome` of the images that were just given, and `notes` on their settings."""

    def __init__(self, directory: Path, outcome: BatchOutcome, notes: Sequence[str] = ()) -> None:
        super().__init__(directory)
        self.outcome = outcome
        self.notes = list(notes)


@contextmanager
def lock_output_directory(results: ResultDirectory, progress: Progress) -> Iterator[None]:
    """Hold the run lock of `results`, after waiting for any other run. The wait is announced if `progress` is set."""
    lock = results.create_run_lock()
    scratch = results.directory / SCRATCH
    with translate_write_errors(results.directory):
        try:
            lock.acquire(timeout=0)
        except Timeout:
            if progress:
                print(f"Waiting for another run that is writing into {results.directory}.", file=sys.stderr)
            lock.acquire()
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        _prune_missing_failures(results)
        yield
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        lock.release()


def _prune_missing_failures(results: ResultDirectory) -> None:
    """Remove the failures of missing files, unless a failure marks an earlier run's results as outdated."""
    for name, failure in results.failures.items():
        if not os.path.exists(failure["source"]) and not (results.directory / name).exists():
            results.record_outcome(name, Path(failure["source"]), None)


def run_batch(results: ResultDirectory, jobs: Sequence[Job], execution: ExecutionOptions) -> BatchOutcome:
    """Run the unfinished `jobs` as `execution` specifies, and write summary.csv of `results`. Each fails alone."""
    outcome = BatchOutcome()
    pending = []
    previous_failures = results.failures
    for job in jobs:
        if not _is_done(job):
            pending.append(job)
            continue
        outcome.skipped.append(job.name)
        if job.name in previous_failures:
            results.record_outcome(job.name, job.source, None)
    try:
        with ExitStack() as stack:
            for job, error in _run_jobs(pending, execution, results, stack):
                if error:
                    outcome.failed[job.name] = error
                else:
                    outcome.done.append(job.name)
                if error or job.name in previous_failures:
                    results.record_outcome(job.name, job.source, error, job.series)
                log = results.directory / LOG
                with translate_write_errors(log), log.open("a", encoding="utf-8", errors="backslashreplace") as file:
                    file.write(f"{datetime.now():%Y-%m-%d %H:%M:%S} {job.name}: {error or 'done'}\n")
    except BaseException:
        with suppress(ResultError):  # Do not mask the original exception.
            results.write_summary()
        raise
    try:
        results.write_summary()
    except ResultError as error:
        hint = f"Then repeat the command: {len(jobs) - len(outcome.failed)} of {len(jobs)} are finished and kept."
        raise ResultError(f"{error} {hint}") from error
    return outcome


def _is_done(job: Job) -> bool:
    try:
        return job.is_done()
    except (MyelinscopeError, OSError):
        return False  # Running the job raises the same error, and reports it for that image.


def _run_jobs(
    jobs: list[Job], execution: ExecutionOptions, results: ResultDirectory, stack: ExitStack
) -> Iterator[tuple[Job, str | None]]:
    """Yield each job as it finishes, with its error message or None. Closing `stack` stops the workers."""
    if not jobs:
        return
    sizes = [_get_source_size(job) for job in jobs]
    worker_count = execution.jobs or get_default_worker_count()
    stack.enter_context(driver_stack := ExitStack())  # Driver threads exit only after the workers.
    workers: ProcessPool | DaskCluster
    if execution.scheduler:
        workers = stack.enter_context(DaskCluster(execution.scheduler))
        if not workers.thread_count and execution.progress:
            print(f"Waiting for workers to join {execution.scheduler}.", file=sys.stderr)
        worker_count = execution.jobs or max(worker_count, workers.thread_count)
    else:
        workers = stack.enter_context(ProcessPool(worker_count, STEP_TIMEOUT_S, results.directory / LOG))
        # Preload in the workers that have no job to plan. The pool gives the last step to the first of them.
        for index in range(min(worker_count - len(jobs), 1 + sum(sizes) // BYTES_PER_WORKER)):
            workers.preload(_preload_worker, jobs[0], index == 0)
    advance = driver_stack.enter_context(_track_progress(sum(sizes), len(jobs), execution.progress))
    drivers = ThreadPoolExecutor(worker_count + 1)
    driver_stack.callback(drivers.shutdown)
    stack.callback(drivers.shutdown, wait=False, cancel_futures=True)
    futures = {
        drivers.submit(_run_job, job, workers, advance, size): job for job, size in zip(jobs, sizes, strict=True)
    }
    finished: SimpleQueue[Future[str | None]] = SimpleQueue()
    for future in futures:
        future.add_done_callback(finished.put)
    while futures:
        with suppress(Empty):  # On Windows, Ctrl-C does not interrupt a wait.
            future = finished.get(timeout=0.3)
            yield futures.pop(future), future.result()


@contextmanager
def _track_progress(total: int, image_count: int, progress: Progress) -> Iterator[ProgressCallback]:
    """Yield a function that takes an increment out of `total`, and whether it finishes an image."""
    if callable(progress):
        fraction = 0.0

        def report_progress(amount: float, finished: bool) -> None:
            nonlocal fraction
            progress(fraction := fraction + amount / total)

        yield report_progress
        return
    if not progress or not sys.stderr.isatty():
        yield lambda amount, finished: None
        return
    from tqdm import tqdm

    done = 0

    def advance(amount: float, finished: bool) -> None:
        nonlocal done
        done += finished
        bar.set_description_str(f"{done} of {image_count} done", refresh=False)
        bar.update(amount)

    with tqdm(total=total, desc=f"0 of {image_count} done", bar_format=BAR_FORMAT, leave=False, smoothing=0) as bar:
        yield advance


def _get_source_size(job: Job) -> int:
    try:
        return job.source.stat().st_size + 1
    except OSError:
        return 1


def _preload_worker(job: Job, is_writer: bool) -> None:
    job.load_dependencies()
    if is_writer:
        job.load_writer_dependencies()


def _start_job(job: Job) -> tuple[Any, Sequence[Any]] | None:
    """Return the plan and tasks of `job` or, if there is at most one task, finish the job and return None."""
    with translate_write_errors(job.directory):
        job.scratch.mkdir(parents=True, exist_ok=True)
    plan, tasks = job.plan_tasks()
    if len(tasks) > 1:
        return plan, tasks
    job.write_results(plan, [job.run_task(plan, task) for task in (*tasks, *job.plan_extra_tasks(plan))])
    return None


def _run_job(job: Job, workers: ProcessPool | DaskCluster, advance: ProgressCallback, size: float) -> str | None:
    """Run all steps of `job`, and return its error message or None."""
    futures = []
    remaining = size

    def get_task_result(function: Callable[..., Any], *arguments: Any, queued: Any = None) -> Any:
        try:
            return (queued or workers.submit(function, *arguments, urgent=True)).result()
        except WorkerLostError:  # Retry once: the cause may be transient, such as low memory or a suspend.
            return workers.submit(function, *arguments, urgent=True).result()

    try:
        if planned := get_task_result(_start_job, job):
            plan, tasks = planned
            task_results = []
            extra_planning = workers.submit(job.plan_extra_tasks, plan, urgent=True)
            futures = [workers.submit(job.run_task, plan, task) for task in tasks]
            extra_tasks = get_task_result(job.plan_extra_tasks, plan, queued=extra_planning)
            futures += [workers.submit(job.run_task, plan, task, urgent=True) for task in extra_tasks]
            tasks = [*tasks, *extra_tasks]
            for future, task in zip(futures, tasks, strict=True):
                task_results.append(get_task_result(job.run_task, plan, task, queued=future))
                advance(step := size / (len(tasks) + 1), False)
                remaining -= step
            get_task_result(job.write_results, plan, task_results)
    except DeviceError:
        raise
    except (Exception, CancelledError) as error:
        return _describe_error(error, job)
    finally:
        for future in futures:
            future.cancel()
        advance(max(0, remaining - 1e-3), True)
        shutil.rmtree(job.scratch, ignore_errors=True)
    return None


def _describe_error(error: BaseException, job: Job) -> str:
    if isinstance(error, WorkerLostError):
        return (
            f"{job.source}: its worker {error}. The file may be damaged, or memory short: try it alone with --jobs 1."
        )
    if isinstance(error, MyelinscopeError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"{job.source} needs more memory than is free. Use fewer --jobs, or save it as a tiled OME-TIFF."
    cause = " ".join(repr(error).split())
    return f"{job.source} failed with an unexpected error ({cause}). Please report it with {LOG}."
