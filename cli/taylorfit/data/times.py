"""Dates, clock times and durations as numbers."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from taylorfit.polynomial.balls import Floats

_SECOND = 10**6
_DAY = 86_400 * _SECOND
_DATE = re.compile(r"(\d{4})([-/])(\d\d)\2(\d\d)([T ].*)?")
_CLOCK = re.compile(r"(?:(\d{1,5}) days?,? )?(\d{1,6}):([0-5]\d)(?::([0-5]\d))?([.,]\d+)?(?: ?([ap])m)?", re.I)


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

    @property
    def tick(self) -> int:
        return _DAY if self.is_date else _SECOND

    def position(self, moment: Moment) -> Fraction:
        elapsed = moment.microseconds - self.start
        if self.passes_midnight:  # on the day that puts it nearest the rows
            lead = max(_DAY - self.span, 0) // 2
            elapsed = (elapsed + lead) % _DAY - lead
        return Fraction(elapsed, self.tick)

    def note(self, name: str) -> str:
        unit = "days" if self.is_date else "seconds"
        return f"{name} counts in {unit} from {self.text}{', and runs past midnight' * self.passes_midnight}."


def read_time(text: str) -> Moment | None:
    """An ISO date with or without a time, or h:mm, h:mm:ss or m:ss.f. A date with no zone is taken as UTC."""
    if date := _DATE.fullmatch(text):
        try:
            moment = datetime.fromisoformat(f"{date[1]}-{date[3]}-{date[4]}{date[5] or ''}")
        except ValueError:
            return None
        elapsed = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
        return Moment(elapsed // timedelta(microseconds=1), True)
    if not (clock := _CLOCK.fullmatch(text)):
        return None
    days, hours, minutes, seconds, fraction, half = clock.groups("")
    if fraction and not seconds:
        hours, minutes, seconds = "0", hours, minutes
    hour = int(hours) % 12 + 12 * (half in "pP") if half else int(hours)
    whole = ((int(days or 0) * 24 + hour) * 60 + int(minutes)) * 60 + int(seconds or 0)
    return Moment(whole * _SECOND + int(fraction[1:7].ljust(6, "0")), False)


def stamps(cells: Sequence[str]) -> list[int]:
    """The places of dates whose time of day is in the next cell."""
    pairs = enumerate(pairwise(cells))
    return [place for place, (date, time) in pairs if ":" in time and read_time(date) and read_time(f"{date} {time}")]


def elapsed(moments: Sequence[Moment], texts: Sequence[str], codes: Floats) -> tuple[Floats, Clock]:
    """Each row's time from the earliest. `codes` holds its place among the distinct `moments`, or NaN."""
    is_known, is_date = ~np.isnan(codes), moments[0].is_date
    places = codes[is_known].astype(np.intp)
    times = np.array([moment.microseconds for moment in moments])[places]
    steps = np.diff(times, prepend=times[0])
    # A clock that falls back by nearly a day, give or take its usual steps, has passed midnight.
    is_midnight = (steps < -_DAY / 2) & (steps + _DAY <= 2 * steps.max()) & (not is_date and times.max() < _DAY)
    times = times + _DAY * np.cumsum(is_midnight)
    clock = Clock(int(times.min()), is_date, texts[places[times.argmin()]], bool(is_midnight.any()), int(np.ptp(times)))
    values = np.full(len(codes), np.nan)
    values[is_known] = (times - clock.start) / clock.tick
    return values, clock
