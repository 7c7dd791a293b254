"""Threads for a serial step, which use the cores of the workers that are idle meanwhile."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

thread_budget = ContextVar("thread_budget", default=1)
"""The number of threads that the current call may use. `ProcessPool` sets it for each call."""


def map_in_threads(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return `function` of each of `items`, in order. It is faster only where `function` releases the GIL."""
    if thread_budget.get() == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(thread_budget.get()) as executor:
        return list(executor.map(function, items))
