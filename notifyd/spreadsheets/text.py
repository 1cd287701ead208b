"""From a stream of bytes to lines of text, in constant memory."""

import io
from collections.abc import Iterator
from typing import IO, Any

from notifyd.spreadsheets import Unreadable

SAMPLE_BYTES = 64 * 1024
LONGEST_ROW = 1_000_000  # characters
UNDECODED = "\ufffd"

# One-byte code pages cannot be told apart by a few names, so any other than this one has to be named.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook (.xlsx, .ods or .numbers) or a zip archive; save the sheet as CSV UTF-8",
    b"\xd0\xcf\x11\xe0": "an Excel workbook (.xls); save the sheet as CSV UTF-8",
    b"\x1f\x8b": "compressed; pipe it in: zcat FILE | notifyd users import -",
    b"%PDF-": "a PDF; export the table as CSV UTF-8",
}


class Text:
    def __init__(self, file: IO[bytes], encoding: str | None = None) -> None:
        sample = file.read(SAMPLE_BYTES)
        for signature, what in _OTHER_FORMATS.items():
            if sample.startswith(signature):
                raise Unreadable(f"it is {what}")
        self.encoding = encoding or _encoding_of(sample)
        self._bytes = _Rejoined(sample, file)

    @property
    def bytes_read(self) -> int:
        return self._bytes.count

    def lines(self) -> Iterator[str]:
        """Each with its line break. Bad bytes become UNDECODED, and a line is cut just over LONGEST_ROW."""
        text = io.TextIOWrapper(io.BufferedReader(self._bytes), self.encoding, errors="replace", newline="")
        while line := text.readline(LONGEST_ROW + 2):
            rest = line
            while len(line) > LONGEST_ROW and rest and rest[-1] not in "\r\n":
                rest = text.readline(LONGEST_ROW)
            yield line.removeprefix("\ufeff")


def _encoding_of(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    if len(sample) == SAMPLE_BYTES:  # it must not end within a character
        ends = range(SAMPLE_BYTES, 0, -4)
        sample = sample[: next((end for end in ends if sample[end - 2 : end].isascii()), SAMPLE_BYTES)]
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    if not matches:
        raise Unreadable(
            "its encoding is not UTF-8, UTF-16 or Windows-1252, or is a mix of them;"
            " save it as CSV UTF-8, or name the encoding, as in --encoding cp1251"
        )
    # They come best first, but are ranked as prose, which a list of names is not.
    return max(matches, key=lambda match: match.encoding == "utf_8" and match.multi_byte_usage > 0).encoding


class _Rejoined(io.RawIOBase):
    """The sample and then the rest, since a pipe cannot be rewound."""

    def __init__(self, sample: bytes, rest: IO[bytes]) -> None:
        self.count = 0
        self._sample = io.BytesIO(sample)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._sample.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(chunk)] = chunk
        self.count += len(chunk)
        return len(chunk)
