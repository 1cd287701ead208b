"""Reading TOML files, and finding the line that a fault is on, which tomllib does not keep."""

import re
import tomllib
import unicodedata
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from notifyd.locales import clean_locale
from notifyd.render.errors import TemplateError

MAX_FILE = 1_000_000
_PASTED = re.compile("[\xa0\u200b“”]")  # what web pages and word processors put in, and the eye misses
_BACKUP = re.compile(r"^[.#~]|\.(bak|backup|old|orig)\.toml$", re.IGNORECASE)


def toml_files(folder: Path) -> list[Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise TemplateError(f"cannot read the folder: {error.strerror}", path=folder) from None
    return [path for path in paths if path.suffix.lower() == ".toml" and not _BACKUP.search(path.name)]


def locale_in_name(text: str, path: Path) -> str:
    try:
        return clean_locale(text)
    except ValueError as error:
        raise TemplateError(f"in the file's name: {error}", path=path) from None


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE:
            raise TemplateError(f"over the limit of {MAX_FILE:,} bytes; shorten it", path=path)
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise TemplateError(f"cannot read the file: {error.strerror}", path=path) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TemplateError("not UTF-8; save the file as UTF-8", line=line, path=path) from None


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        cause, _, place = str(error).partition(" (at ")
        found = re.match(r"line (\d+)", place)
        line = int(found[1]) if found else text.rstrip().count("\n") + 1
        if pasted := _PASTED.search(text.split("\n")[line - 1]):
            cause += f"; the line has a {unicodedata.name(pasted[0]).lower()}, which may need retyping"
        raise TemplateError(f"not valid TOML: {cause}", line=line, path=path) from None


def _end_of_key(text: str, field: str) -> int | None:
    """Of the places that look like the key, the real one is where a change makes the key disappear."""
    *parents, key = field.split(".")
    for place in islice(re.finditer(rf"""(?<![\w-]){re.escape(key)}(?=["']?[ \t]*[=.\]])""", text), 50):
        with suppress(ValueError, LookupError, TypeError):
            table = tomllib.loads(f"{text[: place.end()]}_moved{text[place.end() :]}")
            for parent in parents:
                table = table[parent]
            if f"{key}_moved" in table:
                return place.end()
    return None


def line_of_key(text: str, field: str) -> int:
    """The line of a dotted key, or of the nearest table above it that the file has."""
    while field:
        if (end := _end_of_key(text, field)) is not None:
            return text.count("\n", 0, end) + 1
        field = field.rpartition(".")[0]
    return 1


def line_in_value(text: str, field: str, line: int) -> int:
    """The file's line that holds the given line of a key's string."""
    end = _end_of_key(text, field) or 0
    opening = re.compile(r"""["']?\s*=\s*(?:("{3}|'{3})\n?|["'])""").match(text, end)
    if not opening or not opening[1]:
        return line_of_key(text, field)
    # In a """ string, "\n" starts a line of the value only, and a "\" at the end joins two of the file.
    breaks = re.compile(r"\\[ \t]*\n\s*|\\.|\n" if opening[1] == '"""' else r"\n")
    position, reached = opening.end(), 1
    for mark in breaks.finditer(text, position):
        if reached == line:
            break
        position = mark.end()
        reached += mark[0] in ("\n", "\\n")
    if joining := re.compile(r"\\[ \t]*\n\s*").match(text, position):
        position = joining.end()
    return text.count("\n", 0, position) + 1
