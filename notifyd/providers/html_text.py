"""The plain-text twin of an HTML mail."""

import re
from html.parser import HTMLParser

_UNSEEN = {"script", "style", "title", "template"}
_STRUCK = {"s", "del", "strike"}  # marked as in Markdown, or an old price would read as the new one
_LINE_BREAKS = {
    **dict.fromkeys(("div", "li", "tr", "dt", "dd", "section", "article", "header", "footer"), 1),
    **dict.fromkeys(("p", "h1", "h2", "h3", "h4", "h5", "h6", "ul", "ol", "table", "hr"), 2),
    **dict.fromkeys(("blockquote", "pre"), 2),
}
_SPACES = re.compile(r"[ \t\r\n\f]+")
_ENDLESS_NUMBER = re.compile(r"&#\d{100,};?")


def html_to_text(html: str) -> str:
    """What a reader would see, with each link's address after its words."""
    # html.parser raises on these two, which browsers read as a comment and a bad character.
    html = _ENDLESS_NUMBER.sub("\ufffd", html.replace("<![", "<!-["))
    reader = _Reader()
    # The last tag flushes the text before it. close() would too, but in quadratic time on unclosed tags.
    reader.feed(html + "</a>")
    return "".join(reader.pieces).strip()


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._breaks = 0  # line breaks owed before the next words
        self._space = False  # or a space
        self._marks = ""  # owed before the next words too
        self._inside_unseen: str | None = None
        self._preformatted = False
        self._link: tuple[str, int] | None = None  # its address, and the piece at which its words start

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._breaks = max(self._breaks, _LINE_BREAKS.get(tag, 0))
        if tag in _UNSEEN:
            self._inside_unseen = self._inside_unseen or tag
        elif tag == "br":
            self._breaks += 1
        elif tag in ("td", "th"):
            self._space = True
        elif tag == "li":
            self._marks = "- " + self._marks.lstrip("- ")
        elif tag in _STRUCK:
            self._marks += "~"
        elif tag == "pre":
            self._preformatted = True
        elif tag == "img":
            self.handle_data(dict(attrs).get("alt") or "")
        elif tag == "a":
            self._end_link()
            self._link = ((dict(attrs).get("href") or "").strip(), len(self.pieces))

    def handle_endtag(self, tag: str) -> None:
        self._breaks = max(self._breaks, _LINE_BREAKS.get(tag, 0))
        if tag == self._inside_unseen:
            self._inside_unseen = None
        elif tag == "pre":
            self._preformatted = False
        elif tag == "a":
            self._end_link()
        elif tag in _STRUCK and self._marks.endswith("~"):  # it held no words
            self._marks = self._marks[:-1]
        elif tag in _STRUCK:
            self.pieces.append("~")

    def handle_data(self, data: str) -> None:
        if self._inside_unseen:
            return
        if self._preformatted:
            self._write(data)
            return
        data = _SPACES.sub(" ", data)
        self._space |= data.startswith(" ")
        if words := data.strip(" "):
            self._write(words)
            self._space = data.endswith(" ")

    def _write(self, words: str) -> None:
        self.pieces.append(("\n" * self._breaks or " " * self._space) + self._marks + words)
        self._breaks, self._space, self._marks = 0, False, ""

    def _end_link(self) -> None:
        if not self._link:
            return
        (address, start), self._link = self._link, None
        words = "".join(self.pieces[start:]).strip()
        if not address or address.startswith("#") or words in (address, address.removeprefix("mailto:")):
            return
        if words:
            self.pieces.append(f" ({address})")
        else:
            self.handle_data(f" {address} ")
