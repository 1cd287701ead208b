"""Compiled templates, and the messages that they render."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from html import escape
from typing import Any

from notifyd.render.budget import Run
from notifyd.render.errors import RenderError
from notifyd.render.layout import Brand, Layout
from notifyd.render.sandbox import Part
from notifyd.render.slots import Fill, cached_by_skeleton, html_fill
from notifyd.render.source import TemplateSource
from notifyd.vocabulary import CHANNELS, Channel

MAX_SUBJECT = 1000
MAX_MARKDOWN = 100_000  # without the values, which are never parsed
_SHORT_MARKDOWN = 1000  # any longer, and the conversion's own limits may refuse it
_USER_FIELDS = ("id", "name", "email", "phone", "locale", "timezone")
_LINE_BREAKS = re.compile(r"[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]+")


@dataclass(slots=True, kw_only=True)
class Context:
    """What one recipient's message is rendered from."""

    data: Mapping[str, Any] = field(default_factory=dict)
    user: Mapping[str, Any] = field(default_factory=dict)
    locale: str | None = None
    timezone: str | None = None
    unsubscribe_url: str | None = None

    def variables(self) -> dict[str, Any]:
        user = {name: self.user.get(name) or "" for name in _USER_FIELDS}
        user["attributes"] = self.user.get("attributes") or {}
        return {**self.data, "user": user, "unsubscribe_url": self.unsubscribe_url or ""}


@dataclass(slots=True)
class Rendered:
    subject: str  # the push title; "" for SMS
    body: str
    html: str | None = None


def compile_parts(source: TemplateSource) -> dict[str, Part]:
    return {name: Part(name, text, name in ("email.markdown", "email.html")) for name, text in source.parts()}


class Renderer:
    """Holds the brand, and the conversions that all templates share."""

    def __init__(self, brand: Brand):
        self.layout = Layout(brand)
        self.markdown_fills = cached_by_skeleton(self._convert_markdown)
        self.html_fill = cached_by_skeleton(html_fill)

    def compile(self, source: TemplateSource) -> "Template":
        return Template(self, source)

    def words(self, locale: str | None) -> Mapping[str, str]:
        """notifyd's own words in the nearest language, with English for any that it lacks."""
        return self.layout.words.of(locale)

    def _convert_markdown(self, skeleton: str, language: str, unsubscribe: bool) -> tuple[Fill, Fill]:
        from notifyd.render.markdown import convert

        content, text = convert(skeleton)
        return text, html_fill(self.layout.around(content, language, unsubscribe))


class Template:
    def __init__(self, renderer: Renderer, source: TemplateSource):
        self.channels: tuple[Channel, ...] = tuple(name for name in CHANNELS if getattr(source, name))
        self._renderer = renderer
        self._parts = compile_parts(source)

    def check(self, channel: Channel, context: Context) -> None:
        """Raise what `render` would for this data, as a rule by running only the Jinja."""
        _, _, skeleton, _ = self._run(channel, context)
        if len(skeleton) > _SHORT_MARKDOWN and "email.markdown" in self._parts:
            with _blaming("email.markdown"):
                self._markdown_fills(skeleton, context)

    def render(self, channel: Channel, context: Context) -> Rendered:
        subject, text, skeleton, values = self._run(channel, context)
        if channel != "email":
            return Rendered(subject, text)
        if "email.markdown" in self._parts:
            with _blaming("email.markdown"):
                return self._markdown_mail(subject, skeleton, values, context)
        with _blaming("email.html"):
            return self._written_mail(subject, text, skeleton, values, context)

    def _run(self, channel: Channel, context: Context) -> tuple[str, str, str, list[str]]:
        """Run the Jinja: the subject, the plain body, and the Markdown or HTML with its values apart."""
        if channel not in self.channels:
            raise RenderError(f"the template has no {channel} part")
        variables = context.variables()

        def run(name: str, values: list[str]) -> str:
            part = self._parts.get(name)
            if not part:
                return ""
            return part.render(variables, Run(context.locale, context.timezone, channel == "sms", values))

        if channel == "sms":
            if body := run("sms.body", []).strip():
                return "", body, "", []
            raise RenderError("the result is empty", field="sms.body")
        heading = "email.subject" if channel == "email" else "push.title"
        subject = _LINE_BREAKS.sub(" ", run(heading, [])).strip()
        if len(subject) > MAX_SUBJECT:
            raise RenderError(f"the result is over the limit of {MAX_SUBJECT:,} characters", field=heading)
        if channel == "push":
            return subject, run("push.body", []).strip(), "", []
        values = [subject, variables["unsubscribe_url"]]  # layout.SUBJECT and layout.UNSUBSCRIBE_URL
        markdown = run("email.markdown", values)
        if len(markdown) > MAX_MARKDOWN:
            cause = f"the result is over the limit of {MAX_MARKDOWN:,} characters of Markdown; loop over less"
            raise RenderError(cause, field="email.markdown")
        return subject, run("email.text", []), markdown or run("email.html", values), values

    def _markdown_fills(self, skeleton: str, context: Context) -> tuple[Fill, Fill]:
        language = self._renderer.layout.words.language(context.locale)
        return self._renderer.markdown_fills(skeleton, language, bool(context.unsubscribe_url))

    def _markdown_mail(self, subject: str, skeleton: str, values: list[str], context: Context) -> Rendered:
        layout, url = self._renderer.layout, context.unsubscribe_url
        text, html = self._markdown_fills(skeleton, context)
        link = layout.text_link(context.locale, url) if url else ""
        return Rendered(subject, _with_footer(text(values), layout.brand.footer.strip(), link), html(values))

    def _written_mail(
        self, subject: str, text: str, skeleton: str, values: list[str], context: Context
    ) -> Rendered:
        layout, url = self._renderer.layout, context.unsubscribe_url
        html = self._renderer.html_fill(skeleton)(values) if "email.html" in self._parts else None
        if html is not None and "email.text" not in self._parts:
            from notifyd.providers.html_text import html_to_text

            text = html_to_text(html)
        if url and url not in text:
            text = _with_footer(text, layout.text_link(context.locale, url))
        if url and html is not None and escape(url) not in html:
            html = layout.add_html_link(html, context.locale, url)
        return Rendered(subject, text, html)


def _with_footer(text: str, *lines: str) -> str:
    footer = "\n".join(filter(None, lines))
    # Not "-- ": mail programs fold a signature away, and the unsubscribe link has to be seen.
    return f"{text.rstrip()}\n\n---\n{footer}\n" if footer else f"{text.rstrip()}\n"


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except RenderError as error:
        error.field = name
        raise
    except (IndexError, RecursionError):
        raise RenderError("too deeply nested, or its text imitates a placeholder", field=name) from None
