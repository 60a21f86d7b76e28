"""A progress bar on standard error, for work that turns out to be long."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from dayfold.model.events import Event, Listener, Progress, unheard

_SHOWN_AFTER = 0.7


@contextmanager
def progress_bar() -> Iterator[Listener]:
    if not sys.stderr.isatty():
        yield unheard
        return
    latest: dict[str, Progress] = {}
    finished = threading.Event()

    def listen(event: Event) -> None:
        if isinstance(event, Progress):
            latest[event.node] = event

    painter = threading.Thread(target=_paint, args=(latest, finished), daemon=True)
    painter.start()
    try:
        yield listen
    finally:
        finished.set()
        painter.join()


def _paint(latest: dict[str, Progress], finished: threading.Event) -> None:
    if finished.wait(_SHOWN_AFTER):
        return
    from rich import progress
    from rich.console import Console

    text = progress.TextColumn("{task.description}", markup=False)
    columns = (progress.SpinnerColumn(), text, progress.BarColumn(), progress.TimeElapsedColumn())
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=None)
        while not finished.wait(0.1):
            if events := list(latest.values()):
                now = next((event for event in reversed(events) if event.done < event.total), events[-1])
                count = f" {now.done:,}/{now.total:,}" if now.total > 1 else ""
                bar.update(task, description=f"{now.node}: {now.doing}{count}", completed=now.done, total=now.total)
