"""Bounded patience with errors that pass."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PAUSES = (0.25, 1, 4, 10)  # seconds, at most, before each further attempt


def retried(attempt: Callable[[], T], is_transient: Callable[[Exception], bool]) -> T:
    """The result of something that is safe to do twice. The last error is raised as it is."""
    for pause in PAUSES:
        try:
            return attempt()
        except Exception as error:
            if not is_transient(error):
                raise
        time.sleep(random.uniform(pause / 2, pause))
    return attempt()
