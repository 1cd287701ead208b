"""What every export needs: a list of any length, and a private file to write it to."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from urllib.parse import urlencode

import click

from notifyd.cli.client import PATIENCE, Client, Json, given
from notifyd.cli.exits import Exit, Stop
from notifyd.cli.output import visible
from notifyd.cli.progress import Progress

PAGE = 1000

output_option = click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write here, not to stdout."
)


def every(client: Client, path: str, name: str, to_file: Path | None, **query: object) -> Iterator[Json]:
    """The items of a list of any length, a page at a time. A refusal comes before anything is written."""

    def page_after(cursor: str | None) -> Json:
        asked = urlencode(given(**query, cursor=cursor, limit=PAGE), errors="replace")
        return client.persist("GET", f"{path}?{asked}", None, PATIENCE if cursor else 0)

    def items(page: Json) -> Iterator[Json]:
        count = 0
        with Progress() as progress:
            yield from page[name]
            while page["next"]:
                count += len(page[name])
                if not sys.stdout.isatty() or to_file:
                    progress.show(count, None, f"{count:,} {name}")
                page = page_after(page["next"])
                yield from page[name]

    return items(page_after(None))


@contextmanager
def written_to(path: Path | None, *, for_spreadsheet: bool = True) -> Iterator[IO[str]]:
    """A file, which only its owner can read, or stdout."""
    if path is None or str(path) == "-":
        if sys.stdout.isatty():
            yield _Terminal()  # type: ignore[misc]
        else:
            with open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False) as stdout:
                yield stdout
        return
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    except OSError as error:
        raise Stop(Exit.CANNOT_CREATE, f"cannot write {path}: {error.strerror}") from None
    # Excel reads a CSV as UTF-8 only after a byte-order mark.
    with os.fdopen(descriptor, "w", encoding="utf-8-sig" if for_spreadsheet else "utf-8", newline="") as file:
        yield file


class _Terminal:
    """Each write is one row."""

    def write(self, row: str) -> None:
        click.echo(visible(row.rstrip("\r\n")))
