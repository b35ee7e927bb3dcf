"""One progress bar for all long work."""

import os
import sys
import threading
from typing import Any

from tqdm import tqdm

from dlm._core import arguments


class _Bar(tqdm):
    """By default tqdm starts a thread, and makes a lock that fixes how processes are started."""

    monitor_interval = 0


_Bar.set_lock(threading.RLock())


class _Display:
    """A line in a notebook that ends up empty. Text on stderr would be stored, and fail nbval."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self.handle: Any = None

    def write(self, text: str) -> None:
        from IPython.display import display

        self.handle = self.handle or display(display_id=True)
        self.handle.update({"text/plain": text.strip()} if text.strip() else {}, raw=True)


def progress_bar(total: int, label: str, verbose: bool | None) -> tqdm:
    """A bar that is always shown (True), never shown (False) or shown when useful (None).

    Useful means that someone is watching, in a terminal or a notebook, and that the work has
    taken two seconds. ``DLM_PROGRESS=0`` says that nobody is, as when the book is built.
    """
    if verbose is not None:
        return _Bar(total=total, desc=label, disable=not arguments.scalar(verbose), miniters=1)
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    in_notebook = hasattr(shell, "kernel")
    watched = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
    return _Bar(
        total=total,
        desc=label,
        file=_Display() if in_notebook else None,
        disable=not watched or os.environ.get("DLM_PROGRESS") == "0",
        delay=2,
        leave=False,
        miniters=1,
    )
