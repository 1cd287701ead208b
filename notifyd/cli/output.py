"""All that commands print goes through here, so that no user's or vendor's text can steer the terminal."""

import json
import re
import sys
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

import click

# Control characters, line separators, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = {
    **dict.fromkeys(("sent", "delivered", "ok", "in service"), "green"),
    **dict.fromkeys(("queued", "sending", "warning", "paused", "on trial"), "yellow"),
    **dict.fromkeys(("failed", "dlq", "expired", "fault", "down"), "red"),
}


def visible(value: object) -> str:
    """One line, with anything unsafe spelt out as an escape."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(value))


def say(text: str = "", *, indent: str = "", err: bool = False) -> None:
    """For text whose line breaks are meant."""
    lines = re.split(r"\r?\n", text)
    click.echo("\n".join(indent + visible(line) if line else "" for line in lines), err=err)


def complain(text: str) -> None:
    say(f"notifyd: {text}", err=True)


def is_watched() -> bool:
    """Whether a person reads stderr. Under cron, any remark would become a mail."""
    return bool(sys.stderr and sys.stderr.isatty())


def print_json(value: object, *, one_line: bool = False) -> None:
    click.echo(json.dumps(value, indent=None if one_line else 2))


def print_row(cells: Sequence[object], widths: Sequence[int], *, bold: bool = False) -> None:
    parts = []
    for cell, width in zip(map(_cell, cells), widths, strict=True):
        styled = (
            click.style(cell, fg=_COLOURS.get(cell), bold=bold or None) if bold or cell in _COLOURS else cell
        )
        parts.append(styled + " " * (width - _width(cell)))
    click.echo("  ".join(parts).rstrip(" "))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, if_empty: str = "") -> None:
    body = list(rows)
    if not body:
        say(if_empty, err=True)
        return
    widths = [max(_width(_cell(cell)) for cell in column) for column in zip(headings, *body, strict=True)]
    print_row([heading.upper() for heading in headings], widths, bold=True)
    for row in body:
        print_row(row, widths)


def print_fields(fields: Mapping[str, object]) -> None:
    """A name and a value on each line, less the empty ones."""
    shown = {name: value for name, value in fields.items() if value}
    width = max(map(len, shown), default=0)
    for name, value in shown.items():
        print_row([name, value], [width, 0])


def local_time(text: str | None) -> str:
    """One of the API's times, in this machine's zone."""
    return f"{datetime.fromisoformat(text).astimezone():%Y-%m-%d %H:%M:%S}" if text else ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _cell(value: object) -> str:
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False)
    return "-" if value is None or value == "" else visible(value).replace("\t", " ")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))
