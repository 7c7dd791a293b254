"""Errors that the user can correct. Each message names the file, the cause and the fix."""


class MyelinscopeError(Exception):
    """The base class of errors in the input or the environment."""


class DeviceError(MyelinscopeError):
    """The requested device is unavailable. It stops a whole batch."""


class UsageError(MyelinscopeError):
    """An option or argument is invalid."""


class SlideError(MyelinscopeError):
    """An image cannot be read, or cannot be measured as it is."""


class ResultError(MyelinscopeError):
    """A result directory cannot be read or written."""


class QuPathError(MyelinscopeError):
    """QuPath or a QuPath project cannot be used."""


def format_install_hint(extra: str) -> str:
    """Return the sentence that explains how to install the optional dependencies `extra`."""
    return f'It needs the "{extra}" extra: in myelinscope\'s directory, run pip install ".[{extra}]".'
