"""Python's side of QuPath's menu. `python -m myelinscope.cli.bridge` handles request.json in its working directory.

Names are exchanged in UTF-8 files, so that no Windows code page can change them.
"""

import sys
from pathlib import Path

import orjson

from myelinscope.cli.bridge import images, study
from myelinscope.cli.bridge.messages import rewrite_for_menu
from myelinscope.errors import MyelinscopeError, QuPathError

PROTOCOL = 5
"""Must equal that of Python.groovy. The installed scripts are copies, which an upgrade does not replace."""

HANDLERS = {
    "segment": images.handle_segment,
    "sheaths": images.handle_sheaths,
    "match": images.handle_match,
    "exchange": images.handle_exchange,
    "note": images.handle_note,
    "faults": images.handle_faults,
    "settings": study.handle_settings,
    "filter": study.handle_filter,
    "review": study.handle_review,
    "report": study.handle_report,
    "evaluate": study.handle_evaluate,
    "train": study.handle_train,
    "demo": study.handle_demo,
}


def main() -> int:
    """Write the response to answer.json, or print an error. Return the exit status."""
    request = orjson.loads(Path("request.json").read_bytes())
    try:
        if request.get("protocol") != PROTOCOL:
            raise QuPathError(
                "This menu and its Python are of different versions. Choose Extensions > myelinscope > Set up "
                'Python... or, if there is no such item, close QuPath and run "myelinscope qupath install".'
            )
        response = HANDLERS[request["do"]](request)
    except (MyelinscopeError, OSError) as error:
        print(f"myelinscope: {rewrite_for_menu(str(error))}", file=sys.stderr)
        return 1
    for key in ("lines", "errors"):
        response[key] = [rewrite_for_menu(message) for message in response.get(key, [])]
    Path("answer.json").write_bytes(orjson.dumps(response))
    return 0
