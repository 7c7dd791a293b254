"""Timing a command, and the paths of the public data."""

import compileall
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import myelinscope

PACKAGE_ROOT = Path(myelinscope.__file__).parents[1]
SHARED = Path(__file__).resolve().parents[2] / "shared"
NERVE = SHARED / "data/nerve"
SECTION = NERVE / "nanozoomer/section.tif"
# A child's peak memory includes its parent's, so a small intermediate process launches the command.
TIMER_SCRIPT = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
unit = 1 if sys.platform == "darwin" else 1024
print(time.perf_counter() - started, used.ru_maxrss * unit / 1e9, used.ru_utime + used.ru_stime)
"""


class Timing(NamedTuple):
    """A command from start to exit."""

    seconds: float
    peak_gb: float
    """The peak resident memory of its largest process."""
    cpu_s: float


def compile_package(package_root: Path = PACKAGE_ROOT) -> None:
    """Compile the myelinscope in `package_root` to bytecode, as pip leaves it."""
    compileall.compile_dir(package_root / "myelinscope", quiet=1)


def measure_command(*arguments: object, cwd: Path | None = None, package_root: Path = PACKAGE_ROOT) -> Timing:
    """Run the myelinscope in `package_root` with `arguments` in the directory `cwd`."""
    compile_package(package_root)
    line = [sys.executable, "-c", TIMER_SCRIPT, sys.executable, "-m", "myelinscope", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(package_root)}
    output = subprocess.run(line, cwd=cwd, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return Timing(*map(float, output.split()))


def create_slide(path: Path, *options: object) -> Path:
    """Write an NDPI of copies of the reference section on glass. `options` are those of make_slide.py."""
    script = SHARED / "tools/make_slide.py"
    subprocess.run([sys.executable, "-B", script, path, *map(str, options)], check=True, stdout=subprocess.DEVNULL)
    return path
