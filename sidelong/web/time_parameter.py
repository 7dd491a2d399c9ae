"""Parses the times that people type, or copy from a page, into a filter."""

import calendar
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, Self

from sidelong_common.settings import Duration
from storage.usage import SECONDS_PER_DAY

_MAX_TIMESTAMP = datetime(3000, 1, 1, tzinfo=UTC).timestamp()
_LEAP_YEAR = 2000  # Stands for a missing year, so that 29 Feb parses.
_DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_YEARLESS_DATE_FORMATS = ("%d %b", "%d %B", "%b %d", "%B %d")
_RESOLUTION_BY_FORMAT = {"": SECONDS_PER_DAY, " %H:%M": 60, " %H:%M:%S": 1, " %I:%M %p": 60, " %I:%M:%S %p": 1}
_EXPECTED = "expected a duration such as 24h or 7d, yesterday, or a time such as 2026-10-20T10:00Z"


class TimeParameter:
    """A time such as 2026-10-20T10:00Z, 20 Oct 10:00 or yesterday, in UTC; or an age such as 15m or 7d."""

    def __init__(
        self, seconds: float, base: Literal["epoch", "now", "midnight", "year"] = "epoch", resolution: float = 0
    ) -> None:
        """`seconds` is added to `base`. With the base `year`, it is a time in `_LEAP_YEAR`."""
        self._seconds, self._base = seconds, base
        self.resolution = resolution
        """The length in seconds of the day, minute or second that the text names."""

    @classmethod
    def parse(cls, value: object) -> Self:
        text = re.sub(r" ?(?:UTC|GMT)$", "", " ".join(re.sub(r",\s", " ", str(value)).split()), flags=re.IGNORECASE)
        if text.lower() == "now":
            return cls(0, "now")
        if re.fullmatch(r"\d{10}(?:\.\d+)?|\d{13}", text):  # Unix seconds, or milliseconds as in Grafana's links.
            return cls(float(text) / (1000 if text.isdigit() and len(text) == 13 else 1))
        if re.match(r"\d\d?[/-]\d\d?[/-]\d", text):
            raise ValueError(f"the order of day and month in {text!r} is ambiguous; write the date as 2026-10-20")
        for parse_text in (cls._parse_age, cls._parse_calendar_time, cls._parse_iso_time):
            with suppress(ValueError):
                return parse_text(text)
        raise ValueError(_EXPECTED)

    @classmethod
    def _parse_age(cls, text: str) -> Self:
        duration = re.sub(r"^(?:last |past |(?:now ?)?- ?)| ago$", "", text, flags=re.IGNORECASE)
        if not duration[-1:].isalpha():
            raise ValueError("an age needs a unit")
        return cls(-Duration.parse(duration), "now")

    @classmethod
    def _parse_calendar_time(cls, text: str) -> Self:
        for time_format, resolution in _RESOLUTION_BY_FORMAT.items():
            for day, offset in (("today", 0), ("yesterday", -SECONDS_PER_DAY)):
                with suppress(ValueError):
                    return cls(
                        _parse_utc_time(f"1970 {text}", f"%Y {day}{time_format}") + offset, "midnight", resolution
                    )
            for date_format in _DATE_FORMATS:
                with suppress(ValueError):
                    return cls(_parse_utc_time(text, date_format + time_format), "epoch", resolution)
            for date_format in _YEARLESS_DATE_FORMATS:
                with suppress(ValueError):
                    seconds = _parse_utc_time(f"{_LEAP_YEAR} {text}", f"%Y {date_format}{time_format}")
                    return cls(seconds, "year", resolution)
        raise ValueError("no format matches")

    @classmethod
    def _parse_iso_time(cls, text: str) -> Self:
        # An unescaped + in a URL arrives as a space.
        time = datetime.fromisoformat(re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", text.upper()))
        resolution = 1 if time.second else 60 if ":" in text else SECONDS_PER_DAY
        return cls(time.replace(tzinfo=time.tzinfo or UTC).timestamp(), "epoch", resolution)

    def to_timestamp(self, now: float) -> float:
        if self._base == "year":
            return _find_latest_occurrence(datetime.fromtimestamp(self._seconds, UTC), now)
        base = {"epoch": 0, "now": now, "midnight": now - now % SECONDS_PER_DAY}[self._base]
        return min(max(0.0, base + self._seconds), _MAX_TIMESTAMP)


def _parse_utc_time(text: str, time_format: str) -> float:
    return datetime.strptime(text, time_format).replace(tzinfo=UTC).timestamp()


def _find_latest_occurrence(time: datetime, now: float) -> float:
    """Give `time` the latest year in which it is at most a week after `now`, so that `until` can be tomorrow."""
    limit = datetime.fromtimestamp(now + 7 * SECONDS_PER_DAY, UTC)
    years = range(limit.year, limit.year - 9, -1)
    has_date = calendar.isleap if (time.month, time.day) == (2, 29) else bool
    return next(found for year in years if has_date(year) and (found := time.replace(year=year)) <= limit).timestamp()
