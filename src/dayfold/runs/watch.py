"""Running on a schedule."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, tzinfo

from cronsim import CronSim, CronSimError

from dayfold.model.errors import UsageError

_NAMED = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}
_LONGEST_SLEEP = 30  # the clock is read again this often, since the machine may sleep too


def next_time(schedule: str, zone: tzinfo, now: datetime) -> datetime:
    try:
        return next(CronSim(_NAMED.get(schedule.strip().lower(), schedule), now.astimezone(zone)))
    except (CronSimError, StopIteration) as error:
        why = f" ({error})" if str(error) else ""
        raise UsageError(f"{schedule!r} is no schedule{why}. Write one as cron does, such as '30 6 * * *'.") from None


def ticks(
    upcoming: Callable[[datetime], datetime], clock: Callable[[], datetime], sleep: Callable[[float], object]
) -> Iterator[datetime]:
    """Now, and then each scheduled time. One that passes while the caller works is left out."""
    while True:
        yield clock()
        due = upcoming(clock()).astimezone(UTC)
        while (left := (due - clock()).total_seconds()) > 0:
            sleep(min(left, _LONGEST_SLEEP))
