"""Rendering of figures in a worker process, while the report's statistics are computed."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from myelinscope.parallel.pool import ProcessPool, WorkerLostError, get_default_worker_count, prestart_worker

RENDER_TIMEOUT_S = 300
_POOL: ContextVar[ProcessPool | None] = ContextVar("pool", default=None)


class FigureFiles(NamedTuple):
    """One figure in each of the formats that journals accept."""

    svg: str
    pdf: bytes
    tiff: bytes


class PendingFigure:
    """A figure that the picklable function `render` returns, in the worker if there is one."""

    def __init__(self, render: Callable[[], FigureFiles]) -> None:
        self._render = render
        pool = _POOL.get()
        self._future: Future[FigureFiles] | None = pool.submit(render, urgent=True) if pool else None

    @cached_property
    def files(self) -> FigureFiles:
        """The rendered figure. This process renders it unless the worker has started to."""
        if self._future and not self._future.cancel():
            with suppress(WorkerLostError):
                return self._future.result()
        return self._render()


@contextmanager
def start_figure_worker(module: str) -> Iterator[None]:
    """Within the context, render figures in a worker that preloads `module`, if there is a second core.

    Starting the worker takes as long as several figures, so it pays only while the caller is still importing too.
    """
    if get_default_worker_count() == 1:
        yield
        return
    with prestart_worker(module), ProcessPool(1, RENDER_TIMEOUT_S, Path(os.devnull)) as pool:
        token = _POOL.set(pool)
        try:
            yield
        finally:
            _POOL.reset(token)
