"""The present, asked for in one place."""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo


def now() -> datetime:
    """In UTC, with no zone attached, as tables store it."""
    return datetime.now(UTC).replace(tzinfo=None)


def day_of(instant: datetime, zone: str) -> date:
    return instant.replace(tzinfo=UTC).astimezone(UTC if zone == "UTC" else ZoneInfo(zone)).date()


def today(zone: str = "UTC") -> date:
    return day_of(now(), zone)
