"""Sharing one GPU among workers: the parent process holds the network, and tiles pass through memory-mapped files."""

import math
import os
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

import numpy as np

from myelinscope.arrays import Array
from myelinscope.errors import MyelinscopeError
from myelinscope.io.files import translate_write_errors

_thread_state = threading.local()
"""Holds a client thread's connection and buffer between its calls."""


@dataclass(frozen=True)
class InferenceClient:
    """A proxy of a function in another local process, connected by a Unix socket or a Windows named pipe."""

    address: Any
    key: bytes
    buffer_directory: Path
    max_output_planes: int

    def connect(self) -> "Connection[Any, Any]":
        """Return this thread's connection. Opening it makes the server load its function."""
        if getattr(_thread_state, "client", None) != self:
            connection = Client(self.address, authkey=self.key)
            vars(_thread_state).update(client=self, connection=connection, buffer=np.empty(0, np.uint8))
        return _thread_state.connection  # type: ignore[no-any-return]

    def __call__(self, image: Array) -> Array:
        """Return the (C, H, W) bytes for the (H, W) bytes `image`. This thread's next call overwrites them."""
        connection = self.connect()
        new_path = None
        if _thread_state.buffer.size < (byte_count := self.max_output_planes * image.size):
            new_path = self.buffer_directory / uuid.uuid4().hex
            with translate_write_errors(new_path):
                new_path.write_bytes(bytes(byte_count))  # A sparse file would crash the process on a full disk.
            _thread_state.buffer = np.memmap(new_path)
        _view_buffer(_thread_state.buffer, image.shape)[:] = image
        connection.send((new_path, image.shape))
        reply = connection.recv()
        if isinstance(reply, Exception):
            raise reply
        return _view_buffer(_thread_state.buffer, reply)


def _view_buffer(buffer: Array, shape: tuple[int, ...]) -> Array:
    return np.asarray(buffer[: math.prod(shape)]).reshape(shape)


def _handle_connection(connection: "Connection[Any, Any]", load: Callable[[], Callable[[Array], Array]]) -> None:
    """Answer one client's requests until it exits. The output replaces the input in the client's buffer."""
    with suppress(Exception):  # The first request reports the error.
        load()
    with suppress(EOFError, OSError), connection:
        while True:
            new_path, shape = connection.recv()
            if new_path:
                buffer = np.memmap(new_path)
                with suppress(PermissionError):  # Windows cannot delete a mapped file.
                    new_path.unlink()
            try:
                output = load()(_view_buffer(buffer, shape))
                _view_buffer(buffer, output.shape)[:] = output
            except Exception as error:
                connection.send(error if isinstance(error, MyelinscopeError) else RuntimeError(repr(error)))
            else:
                connection.send(output.shape)


@contextmanager
def serve_inference(load: Callable[[], Callable[[Array], Array]], max_output_planes: int) -> Iterator[InferenceClient]:
    """Yield a picklable proxy of a function. Each client is served by a thread of this process.

    Args:
        load: Returns the thread-safe function, from (H, W) to (C, H, W) bytes. It must cache its result.
        max_output_planes: The maximum of C.
    """

    def accept_connections() -> None:
        while not stop_event.is_set():
            with suppress(EOFError, OSError, AuthenticationError):
                threading.Thread(target=_handle_connection, args=[listener.accept(), load], daemon=True).start()

    key = os.urandom(32)
    stop_event = threading.Event()
    with (
        tempfile.TemporaryDirectory(prefix="myelinscope-", ignore_cleanup_errors=True) as buffer_directory,
        Listener(backlog=128, authkey=key) as listener,
    ):
        (acceptor := threading.Thread(target=accept_connections, daemon=True)).start()
        try:
            yield InferenceClient(listener.address, key, Path(buffer_directory), max_output_planes)
        finally:
            stop_event.set()
            Client(listener.address).close()  # Unblocks accept().
            acceptor.join()
