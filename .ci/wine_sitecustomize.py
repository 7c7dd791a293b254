"""Works around Wine 8 in Windows' Python. `.ci/wine` installs this as sitecustomize.py."""

import _winapi
import functools
from importlib import _bootstrap_external

# Wine aborts the process on a call of CopyFile2. Without it, shutil.copy2 copies in Python.
del _winapi.CopyFile2

# Half of the import time is spent in stat calls, each of which takes several round trips to wineserver.
_bootstrap_external._path_stat = functools.cache(_bootstrap_external._path_stat)
