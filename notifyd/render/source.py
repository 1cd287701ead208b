"""The shape of a template, the same in a TOML file and in the API."""

from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import AfterValidator, model_validator
from pydantic_core import to_jsonable_python

from notifyd.fields import Strict
from notifyd.vocabulary import CHANNELS

# No dot, which in a file's name comes before the locale.
TEMPLATE_ID = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,99}$"


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty")
    return text


Text = Annotated[str, AfterValidator(_not_blank)]


class EmailSource(Strict):
    subject: Text
    markdown: Text | None = None
    text: Text | None = None
    html: Text | None = None

    @model_validator(mode="after")
    def _one_kind_of_body(self) -> Self:
        if bool(self.markdown) == bool(self.text or self.html):
            raise ValueError("set either markdown, or text and/or html")
        return self


class SmsSource(Strict):
    body: Text


class PushSource(Strict):
    title: Text | None = None
    body: Text


class TemplateSource(Strict):
    category: str | None = None
    email: EmailSource | None = None
    sms: SmsSource | None = None
    push: PushSource | None = None
    # TOML has dates and JSON has none: they become the ISO strings that a caller would send.
    sample: Annotated[dict[str, Any], AfterValidator(lambda data: to_jsonable_python(data))] = {}  # noqa: RUF012

    @model_validator(mode="after")
    def _has_a_channel(self) -> Self:
        if not (self.email or self.sms or self.push):
            raise ValueError("a template needs at least one of email, sms and push")
        return self

    def parts(self) -> Iterator[tuple[str, str]]:
        """Each piece of Jinja with its field's name, such as "email.subject"."""
        for channel in CHANNELS:
            for key, text in getattr(self, channel) or ():
                if text is not None:
                    yield f"{channel}.{key}", text
