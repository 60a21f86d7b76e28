"""Telling an OpenLineage backend of a run as it goes. The client is imported only where it is configured."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import UUID, uuid4

from dayfold.model.errors import DayfoldError, MissingExtraError
from dayfold.model.events import Event, Listener, NodeFinished, NodeStarted
from dayfold.model.faults import outward
from dayfold.model.nodes import State

if TYPE_CHECKING:
    from dayfold.exports.lineage import Json, Lineage

_CLOSE_SECONDS = 30

_log = logging.getLogger("dayfold")


def is_configured() -> bool:
    """Wherever the client itself looks."""
    if os.environ.get("OPENLINEAGE_DISABLED", "").strip().lower() == "true":
        return False
    settings = ("OPENLINEAGE_URL", "OPENLINEAGE_CONFIG", "OPENLINEAGE__TRANSPORT")
    files = ("openlineage.yml", os.path.expanduser("~/.openlineage/openlineage.yml"))  # noqa: PTH111 (never raises)
    return any(v and name.startswith(settings) for name, v in os.environ.items()) or any(
        Path(f).is_file() for f in files
    )


@contextmanager
def emitting(lineage: Callable[[], "Lineage"], listener: Listener) -> Iterator[Listener]:
    """A listener that also makes a run of each node that has work to do. A slow backend delays no node."""
    sender, running = _Sender(lineage), dict[str, UUID]()

    def tell(what: str, node: str, run: UUID, *facts: object) -> None:
        queue.submit(sender.send, methodcaller(what, node, run, datetime.now(UTC), *facts))

    def listen(event: Event) -> None:
        if isinstance(event, NodeStarted):
            running[event.node] = uuid4()
            tell("started", event.node, running[event.node])
        elif isinstance(event, NodeFinished):
            result = event.result
            error = "\n".join(
                f"{each}: {outward(each.reason)}" for each in result.problems if each.state is State.FAILED
            )
            if result.name in running:
                tell("ended", result.name, running.pop(result.name), result.attempts, error)
        listener(event)

    with ThreadPoolExecutor(1, "dayfold-lineage") as queue:
        try:
            yield listen
        finally:
            for node, run in running.items():
                tell("aborted", node, run)
            queue.submit(sender.close)


class _Sender:
    """Lineage never fails a run. After one failure it sends no more, since each could take all of its retries."""

    def __init__(self, lineage: Callable[[], "Lineage"]) -> None:
        self._lineage = cache(lineage)
        self._client: Any = None
        self._has_failed = False

    def send(self, make: Callable[["Lineage"], "Json"]) -> None:
        if self._has_failed:
            return
        try:
            event = _typed(make(self._lineage()))
            from openlineage.client import OpenLineageClient

            self._client = self._client or OpenLineageClient()
            self._client.emit(event)
        except Exception as error:
            self._has_failed = True
            # A transport's own message may hold its URL or key.
            why = error if isinstance(error, DayfoldError) else type(error).__name__
            _log.warning("OpenLineage events were not sent: %s", why)

    def close(self) -> None:
        if self._client:
            self._client.close(_CLOSE_SECONDS)


def _typed(event: "Json") -> object:
    try:
        from openlineage.client import event_v2 as spec
    except ModuleNotFoundError as error:
        raise MissingExtraError("Sending them", "openlineage") from error
    return spec.RunEvent(
        eventType=spec.RunState(event["eventType"]),
        eventTime=event["eventTime"],
        producer=event["producer"],
        run=spec.Run(**event["run"]),
        job=spec.Job(**event["job"]),
        inputs=[spec.InputDataset(**dataset) for dataset in event["inputs"]],
        outputs=[spec.OutputDataset(**dataset) for dataset in event["outputs"]],
    )
