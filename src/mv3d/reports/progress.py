"""A progress bar on a terminal, and a line now and then in a log file."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_SECONDS_BETWEEN_LINES = 30

log = logging.getLogger(__name__)


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each number of shapes done."""
    start = shown = time.monotonic()
    done = 0

    def status() -> str:
        rate = done / max(time.monotonic() - start, 1e-9)
        left = timedelta(seconds=round((total - done) / rate)) if rate else "?"
        return f"{done:,}/{total:,} shapes, {rate:,.1f}/s, {left} left"

    def advance(count: int) -> None:
        nonlocal done, shown
        done += count
        if time.monotonic() - shown > interval:
            shown = time.monotonic()
            show()

    if not sys.stderr.isatty() or log.getEffectiveLevel() >= logging.ERROR:
        interval, show = float(_SECONDS_BETWEEN_LINES), lambda: log.info("%s: %s", title, status())
        yield advance
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[status]}")
    with Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task(title, total=total, status=status())
        interval, show = 0.2, lambda: bar.update(task, completed=done, status=status(), refresh=True)
        yield advance


@contextmanager
def quiet(is_wanted: bool) -> Iterator[None]:
    """For a process that leaves the talking to another."""
    messages = logging.getLogger("mv3d")
    level = messages.level
    messages.setLevel(logging.ERROR if is_wanted else level)
    try:
        yield
    finally:
        messages.setLevel(level)
