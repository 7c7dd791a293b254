"""The base class of the work on one slide or well: plan tasks, run them, and write the results."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from myelinscope import __version__
from myelinscope.arrays import Array
from myelinscope.errors import ResultError
from myelinscope.io.files import translate_write_errors
from myelinscope.models.manifest import Model
from myelinscope.resources import get_resource_path
from myelinscope.results.directory import PRIVATE
from myelinscope.results.identity import compute_content_digest, is_measured_file
from myelinscope.results.image import SEGMENTATION, ImageResult
from myelinscope.results.run_record import CONTENT_DIGEST
from myelinscope.slides.formats import compute_fingerprint
from myelinscope.slides.slide import translate_read_errors

SCRATCH = Path(PRIVATE, "scratch")


@dataclass(frozen=True)
class Job(ABC):
    """A picklable job. Workers share the caller's file system, and a step whose worker dies is retried."""

    source: Path
    directory: Path
    model: Model | None
    series: int | None = field(default=None, kw_only=True)
    """The image's index in a file that holds several."""
    external_pixel_size_um: float | None = field(default=None, kw_only=True)
    """The size last set in QuPath or in pixel_size_in_micrometer.txt, stored so that a change can be detected."""

    @property
    def name(self) -> str:
        """The name of the result's directory."""
        return self.directory.name

    @property
    def scratch(self) -> Path:
        """A directory that exists while the job runs. Its name is short, because Windows limits path lengths."""
        return self.directory.parent / SCRATCH / hashlib.sha256(os.fsencode(self.name)).hexdigest()[:12]

    def get_cache_key(self) -> dict[str, Any]:
        """Return everything that determines the results. A job whose key is unchanged is skipped."""
        return {
            "software": {"name": "myelinscope", "version": __version__},
            "source": get_file_identity(self.source) | ({} if self.series is None else {"series": self.series}),
            "model": self.model and {"name": self.model.name, "checksum": self.model.checksum},
        }

    def describe_inputs(self) -> dict[str, Any]:
        """Return the provenance entries that later runs need, and that are not part of the cache key."""
        with translate_read_errors(self.source):
            digest = compute_content_digest(self.source)
        return {
            CONTENT_DIGEST: digest,
            "model_directory": get_custom_directory(self.model),
            "external_pixel_size_um": self.external_pixel_size_um,
        }

    def is_source_replaced(self) -> bool:
        """Return whether `source` differs from the measured file, which the sampled fingerprint alone can miss."""
        with suppress(ResultError):
            measured = ImageResult(self.directory).record.source
            return measured.content_digest is not None and not is_measured_file(measured, self.source)
        return False

    def needs_model(self) -> bool:
        """Return whether the job would run its model, as opposed to rewriting tables from a stored segmentation."""
        if (self.directory / SEGMENTATION).exists():
            return bool(self.get_changed_settings())
        return not self.is_done()

    @abstractmethod
    def get_changed_settings(self) -> list[str]:
        """Return the keys of the cache key and of its settings that require a stored result to be measured again."""

    @abstractmethod
    def is_done(self) -> bool:
        """Return, without decoding pixels, whether `directory` holds this job's results."""

    def load_dependencies(self) -> None:  # noqa: B027
        """Load the modules and the model that the tasks need."""

    def load_writer_dependencies(self) -> None:  # noqa: B027
        """Load the modules that only `write_results` needs."""

    @abstractmethod
    def plan_tasks(self) -> tuple[Any, Sequence[Any]]:
        """Return the plan that all tasks share, and the tasks."""

    def plan_extra_tasks(self, plan: Any, /) -> Sequence[Any]:
        """Return further tasks of `plan`. This step runs concurrently with the tasks of `plan_tasks`."""
        return []

    @abstractmethod
    def run_task(self, plan: Any, task: Any, /) -> Any:
        """Run one `task` of `plan`, and return its result."""

    @abstractmethod
    def write_results(self, plan: Any, task_results: list[Any], /) -> None:
        """Merge `task_results`, in the order of the tasks of `plan` with the extra ones last, and write `directory`."""

    def _save_scratch_array(self, name: str, pixels: Array) -> None:
        """Save `pixels` under `name` for the later steps."""
        with translate_write_errors(self.directory):
            np.save(self.scratch / f"{name}.npy", pixels)

    def _load_scratch_array(self, name: str) -> Array:
        """Memory-map the array that an earlier step saved under `name`."""
        return np.asarray(np.load(self.scratch / f"{name}.npy", mmap_mode="r"))


def get_custom_directory(model: Model | None) -> str | None:
    """Return the directory of `model`, or None for a shipped model, whose path depends on the installation."""
    if model is None or model.directory.parent == get_resource_path("models/nerve").parent:
        return None
    return str(model.directory)


def get_file_identity(path: Path) -> dict[str, Any]:
    """Return the fingerprint and modification time of `path`, for a cache key."""
    with translate_read_errors(path):
        return {"fingerprint": compute_fingerprint(path), "modified_s": int(path.stat().st_mtime)}
