"""`notifyd users export`, and what every export needs."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from urllib.parse import urlencode

import click

from notifyd.cli.client import Client, Json, given
from notifyd.cli.exits import Exit, Stop
from notifyd.cli.output import visible
from notifyd.cli.progress import Progress
from notifyd.spreadsheets.writing import write_users

PAGE = 1000
PATIENCE = 60.0  # a long job rides out a restart of the daemon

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


@click.command("export", short_help="Write users as CSV.")
@click.option("--list", "list_name", metavar="NAME", help="Only this list's members.")
@output_option
@click.option("--json", "as_json", is_flag=True, help="Write JSON Lines, which keeps attributes' types.")
def export_users(list_name: str | None, output: Path | None, as_json: bool) -> None:
    """Write users as CSV that a spreadsheet cannot run as formulas, and that `users import` reads back.

    Devices and choices are not included.

    \b
    Example:
      notifyd users export --list customers -o customers.csv
    """
    users = every(Client(), "/users", "users", output, list=list_name)
    with written_to(output, for_spreadsheet=not as_json) as file:
        if as_json:
            for user in users:
                file.write(json.dumps(user) + "\n")
        else:
            write_users(file, users)
