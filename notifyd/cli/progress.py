"""One line on the terminal that says how far a long job has got."""

import shutil
import time
from collections import deque
from typing import Self

import click

from notifyd.cli.output import is_watched, visible
from notifyd.units import format_duration

BAR_WIDTH = 20
RATE_OVER = 30.0  # seconds
LOGGED_EVERY = 10.0


class Progress:
    """Without a terminal it is silent or, if `logged`, prints a line now and then."""

    def __init__(self, *, logged: bool = False) -> None:
        self._logged = logged
        self._logged_at = -LOGGED_EVERY
        self._readings: deque[tuple[float, int, float]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def show(self, count: int, share: float | None, words: str) -> None:
        """`share` is how much of the whole is done, where that is known."""
        now = time.monotonic()
        self._readings.append((now, count, share or 0))
        while len(self._readings) > 2 and self._readings[0][0] < now - RATE_OVER:
            self._readings.popleft()
        then, count_then, share_then = self._readings[0]
        if count > count_then:
            words += f", {(count - count_then) / (now - then):,.0f}/s"
        if share and share > share_then:
            words += f", {format_duration(round((1 - share) / (share - share_then) * (now - then)))} left"
        if share is not None:
            words = f"[{'#' * int(share * BAR_WIDTH):<{BAR_WIDTH}}] {int(share * 100):3}% {words}"
        if is_watched():
            width = shutil.get_terminal_size().columns - 1
            click.echo(f"\r\x1b[K{visible(words)[:width]}", err=True, nl=False)
        elif self._logged and now >= self._logged_at + LOGGED_EVERY:
            self._logged_at = now
            click.echo(visible(words), err=True)

    def clear(self) -> None:
        if is_watched():
            click.echo("\r\x1b[K", err=True, nl=False)
