"""Dates, clock times and durations as numbers."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from taylorfit.errors import InputError
from taylorfit.polynomial.balls import Floats

DAY_FIRST, MONTH_FIRST, HOURS_FIRST, MINUTES_FIRST = "day first", "month first", "h:mm", "m:ss"
"""The orders in which 03/05/2024 and 01:30 can be read."""
LIKE_DATE = re.compile(
    r"(?<![\w.*/^])(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d\d){1,2}"
    r"|(?:19|20)\d\d(?:-\d\d?|/0\d)|\d\d?[-/](?:19|20)\d\d)"  # a month alone
    r"(?:[T ]\d\d?:[\d:.]+(?: ?[AaPp][Mm])?(?:Z|[-+]\d\d:\d\d)?)?(?![\w.])"
)
"""What must not pass for arithmetic beside a column of dates, whether or not it can be read."""

_SECOND = 10**6
_HOUR = 3600 * _SECOND
_DAY = 24 * _HOUR
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DATE = re.compile(r"(\d{1,4})([-/.])(\d\d?)\2(\d{1,4})(?:[T ](.+))?")
_CLOCK = re.compile(r"(?:(\d{1,5}) days?,? )?(\d{1,6}):([0-5]\d)(?::([0-5]\d))?([.,]\d+)?(?: ?([ap])m)?", re.I)
_HOURS_HEADING = re.compile(r"\bhh?:mm?\b|\bh:min\b|[(\[/] ?(h|hrs?|hours?)\b", re.I)
_MINUTES_HEADING = re.compile(r"(?<![a-z])(mm?[:_]?ss|m:s|min(ute)?s?|s(ec(ond)?s?)?(?=[)\]]))(?![a-z])", re.I)


class Moment(NamedTuple):
    microseconds: int
    is_date: bool


class Clock(NamedTuple):
    """What a column of times is counted from: its earliest."""

    start: int
    is_date: bool
    text: str
    passes_midnight: bool = False
    span: int = 0
    order: str = ""
    """How its cells were read, where they leave a choice."""

    @property
    def tick(self) -> int:
        return _DAY if self.is_date else _SECOND

    @property
    def unit(self) -> str:
        return f"{'days' if self.is_date else 'seconds'} from {self.text}"

    def note(self, name: str) -> str:
        reading = f"is read {'as ' * (not self.is_date)}{self.order} and " * bool(self.order)
        return f"{name} {reading}counts in {self.unit}{', and runs past midnight' * self.passes_midnight}."

    def position(self, text: str) -> Fraction:
        """Of a time that the user typed, which is read as the cells were."""
        moment = read_time(text, self.order or _order([text], ""))
        if moment is None or moment.is_date != self.is_date:
            raise InputError(f"{text[:60]!r} is not a {'date such as 2024-03-31' if self.is_date else 'time'}")
        elapsed = moment.microseconds - self.start
        if self.passes_midnight:  # on the day that puts it nearest the rows
            lead = max(_DAY - self.span, 0) // 2
            elapsed = (elapsed + lead) % _DAY - lead
        return Fraction(elapsed, self.tick)

    def turns_back(self, seconds: Floats) -> int | None:
        """The first row at which a time of day falls in a column that also rises, as it would on another day."""
        is_daily = self.passes_midnight or self.start + self.span < _DAY
        steps = np.diff(seconds)
        if self.is_date or self.order == MINUTES_FIRST or not is_daily or not (steps > 0).any():
            return None
        is_early = self.start + seconds * _SECOND < _HOUR  # a stopwatch that is started again
        falls = (steps < 0) & ~(is_early[0] & is_early[1:])
        return int(falls.argmax()) + 1 if falls.any() else None


def typed_position(text: str, clock: Clock | None) -> Fraction | None:
    """Where a date or time lies on an input with this clock. None for any other text, which is then arithmetic."""
    text = text.strip()
    if clock is None and read_time(text):
        raise InputError(f"{text[:60]!r} is a date or time, but the input holds plain numbers")
    return clock.position(text) if clock and (read_time(text) or clock.is_date and LIKE_DATE.search(text)) else None


def read_time(text: str, order: str = "") -> Moment | None:
    """A date with or without a time, or h:mm, h:mm:ss or m:ss.f. With no order, the first reading that exists."""
    if date := _DATE.fullmatch(text):
        first, mark, second, third, time = date.groups("")
        if len(first) == 4:
            return _date(first, second, third, time)
        day_first = _date(third, second, first, time) if order != MONTH_FIRST else None
        return day_first or (_date(third, first, second, time) if order != DAY_FIRST and mark != "." else None)
    if not (clock := _CLOCK.fullmatch(text)):
        return None
    days, hours, minutes, seconds, fraction, half = clock.groups("")
    if not seconds and (fraction or order == MINUTES_FIRST and not half):
        hours, minutes, seconds = "0", hours, minutes
    hour = int(hours) % 12 + 12 * (half in "pP") if half else int(hours)
    whole = ((int(days or 0) * 24 + hour) * 60 + int(minutes)) * 60 + int(seconds or 0)
    return Moment(whole * _SECOND + int(fraction[1:7].ljust(6, "0")), False)


def _date(year: str, month: str, day: str, time: str) -> Moment | None:
    """One with no zone is taken as UTC."""
    clock = read_time(time) if time[1:2] == ":" or time.endswith(("m", "M")) else None  # as ISO does not write it
    try:
        moment = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}{f'T{time}' if time and not clock else ''}")
    except ValueError:
        return None
    since = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    return Moment(since + (clock.microseconds if clock else 0), True)


def _order(texts: Sequence[str], heading: str) -> str:
    """Day and month are told apart by a cell that reads only one way, and minutes by the heading or the cells."""
    if dates := [text for text in texts if (date := _DATE.fullmatch(text)) and len(date[1]) < 4 and read_time(text)]:
        ways = [(read_time(text, DAY_FIRST), read_time(text, MONTH_FIRST)) for text in dates]
        if telling := next((way for way in ways if None in way), None):
            return DAY_FIRST if telling[0] else MONTH_FIRST
        for text in (text for text, way in zip(dates, ways, strict=True) if way[0] != way[1]):
            raise InputError(f"{text!r} may have its day or its month first: write dates as in 2024-03-31")
        return ""
    clocks = [clock for text in texts if (clock := _CLOCK.fullmatch(text)) and not clock[6]]
    short = [clock for clock in clocks if not clock[4]]
    if not short or _HOURS_HEADING.search(heading) and len(short) == len(clocks):
        return HOURS_FIRST * bool(short)
    # A stopwatch drops a fraction that is zero, and goes from 59:59 to 1:00:00.
    is_stopwatch = any(clock[5] or len(short) < len(clocks) and int(clock[2]) >= 24 for clock in short)
    return MINUTES_FIRST if is_stopwatch or _MINUTES_HEADING.search(heading) else HOURS_FIRST


def stamps(cells: Sequence[str]) -> list[int]:
    """The places of dates whose time of day is in the next cell."""
    pairs = enumerate(pairwise(cells))
    return [place for place, (date, time) in pairs if ":" in time and read_time(date) and read_time(f"{date} {time}")]


class OddTimeError(InputError):
    """Its argument is the place of a text that is no time like the others."""


def elapsed(texts: Sequence[str], codes: Floats, heading: str, is_log: bool) -> tuple[Floats, Clock]:
    """Each row's time from the earliest. `codes` holds its place among the distinct `texts`, or NaN.

    In a log the rows are in the order of time, so that a clock may pass midnight.
    """
    order, moments = _order(texts, heading), list[Moment]()
    for place, text in enumerate(texts):
        if (moment := read_time(text, order)) is None or moments and moment.is_date != moments[0].is_date:
            raise OddTimeError(place)
        moments.append(moment)
    is_known, is_date = ~np.isnan(codes), moments[0].is_date
    places = codes[is_known].astype(np.intp)
    times = np.array([moment.microseconds for moment in moments])[places]
    steps = np.diff(times, prepend=times[0])
    # A clock that falls back by nearly a day, give or take its usual steps, has passed midnight.
    is_midnight = (steps < -_DAY / 2) & (steps + _DAY <= 2 * steps.max())
    is_midnight &= is_log and not is_date and order != MINUTES_FIRST and times.max() < _DAY
    times = times + _DAY * np.cumsum(is_midnight)
    earliest = texts[places[times.argmin()]]
    clock = Clock(int(times.min()), is_date, earliest, bool(is_midnight.any()), int(np.ptp(times)), order)
    values = np.full(len(codes), np.nan)
    values[is_known] = (times - clock.start) / clock.tick
    return values, clock
