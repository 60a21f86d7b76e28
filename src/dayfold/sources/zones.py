"""Between instants, which are naive and in UTC here, and the moments of a time zone's wall clock."""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta, tzinfo

_SECOND = timedelta(seconds=1)


def is_utc(zone: tzinfo) -> bool:
    return zone.utcoffset(None) == timedelta(0)


def instant_at(moment: datetime, zone: tzinfo) -> datetime:
    """The first instant at which the clock shows this moment."""
    return moment.replace(tzinfo=zone).astimezone(UTC).replace(tzinfo=None)


def wall_time(instant: datetime, zone: tzinfo) -> datetime:
    """What the clock shows, except that a later instant never gives an earlier moment.

    When daylight saving time ends, the clock shows an hour twice. The second one is fitted into the last second of
    the first:

    >>> from zoneinfo import ZoneInfo
    >>> [str(wall_time(datetime(2024, 11, 3, hour, 30), ZoneInfo("America/New_York")).time()) for hour in (5, 6, 7)]
    ['01:30:00', '01:59:59.500138', '02:30:00']
    """
    if not (_local(instant, zone).fold or _local(instant + _SECOND, zone).fold):
        return _local(instant, zone).replace(tzinfo=None)
    inside = instant.replace(microsecond=0) + (timedelta(0) if _local(instant, zone).fold else _SECOND)
    repeated = inside - instant_at(_local(inside, zone).replace(tzinfo=None, fold=0), zone)
    seconds_in = bisect_left(
        range(repeated // _SECOND + 1), True, key=lambda n: not _local(inside - n * _SECOND, zone).fold
    )
    start = inside - seconds_in * _SECOND  # of the last second before the clock went back
    return _local(start, zone).replace(tzinfo=None) + (instant - start) // (repeated // _SECOND + 1)


def _local(instant: datetime, zone: tzinfo) -> datetime:
    return instant.replace(tzinfo=UTC).astimezone(zone)
