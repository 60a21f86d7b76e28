"""Running on a schedule."""

from collections.abc import Callable
from datetime import datetime, tzinfo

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


def sleep_until(moment: datetime, clock: Callable[[], datetime], sleep: Callable[[float], object]) -> None:
    while (left := moment.timestamp() - clock().timestamp()) > 0:
        sleep(min(left, _LONGEST_SLEEP))
