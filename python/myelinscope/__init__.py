"""myelinscope measures myelin.

import myelinscope
results = myelinscope.segment("slides", out="results")
print(results.summary)
"""

import lazy_loader

__version__ = "0.3.0"

# Each name in __init__.pyi is imported at first use, so that the command and its workers start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
