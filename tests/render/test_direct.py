"""The direct path, held equal to Jinja."""

import random

import pytest
from markupsafe import Markup

from notifyd.render import Context, RenderError, sandbox
from notifyd.render.budget import MAX_NUMBER, MAX_OUTPUT, MAX_STEPS
from notifyd.render.filters import CALL_STEPS
from notifyd.render.rewrite import MAX_NODES
from notifyd.render.sandbox import Part
from tests.render.helpers import compiled

LITERALS = [
    *("Hi", " ", "\n", "\r\n", "\n\n- ", "%", "%s", "{ ", "}", "é", "**", "<b>", "&", "0zqx2xqz", "0zqx9xqz"),
    *("\n{# note #}\n", "{% raw %}{{ a }}{% endraw %}", "[x](https://example.com/{{ a }})"),
]
PRINTS = [
    *("{{ a }}", "{{- b -}}", "{{ (a) }}", "{{ c.a }}", "{{ c.c.a }}", "{{ c.items }}", "{{ user.name }}"),
    *("{{ unsubscribe_url }}", "{{ loop }}", "{{ range }}", "{{ self }}", "{{ fi }}{{ \ufb01 }}"),
]
PLAIN = [
    "",
    " ",
    "Ann",
    "a\nb",
    "<i>&'\"",
    "%s",
    "{{ b }}",
    "0zqx2xqz",
    None,
    0,
    -7,
    1.5,
    1e22,
    MAX_NUMBER - 1,
]
ODD = [True, [1], {}, {"a": 1}, MAX_NUMBER, -MAX_NUMBER, 1e300, float("nan"), Markup("<b>"), "x" * 1001]
SHAPES = [
    ("sms", ["body"]),
    ("push", ["title", "body"]),
    ("email", ["subject", "markdown"]),
    ("email", ["subject", "text", "html"]),
    ("email", ["subject", "text"]),
]


@pytest.fixture
def both(monkeypatch):
    """A template as it is compiled, and the same with only Jinja."""

    def both(**channels):
        with monkeypatch.context() as patch:
            patch.setattr(sandbox, "direct_form", lambda _: None)
            only_jinja = compiled(**channels)
        return compiled(**channels), only_jinja

    return both


def outcome(template, channel, context):
    try:
        return template.render(channel, context)
    except RenderError as error:
        return type(error), str(error)


def some_data(rng, depth=2):
    names = ("a", "b", "c", "items", "loop", "range", "self", "fi", "\ufb01")
    data = {name: rng.choice(PLAIN if rng.random() < 0.9 else ODD) for name in names if rng.random() < 0.97}
    return data | {"c": some_data(rng, depth - 1)} if depth and rng.random() < 0.9 else data


@pytest.mark.parametrize(("channel", "fields"), SHAPES)
def test_results_and_errors_are_those_of_jinja(both, channel, fields):
    rng = random.Random(1)
    for _ in range(60):
        sources = {name: "".join(rng.choices(LITERALS + PRINTS, k=rng.randint(1, 6))) for name in fields}
        direct, jinja = both(
            **{channel: {name: text if text.strip() else "x" for name, text in sources.items()}}
        )
        for _ in range(10):
            context = Context(
                data=some_data(rng), unsubscribe_url=rng.choice([None, "https://example.com/u"])
            )
            assert outcome(direct, channel, context) == outcome(jinja, channel, context), sources


@pytest.mark.parametrize("field", ["text", "html"])
@pytest.mark.parametrize("over", [0, 1])
def test_the_output_limit_falls_on_the_same_character(both, field, over):
    direct, jinja = both(email={"subject": "S", field: "ab{{ a }}"})
    context = Context(data={"a": "x" * (MAX_OUTPUT - 2 + over)})
    result = outcome(direct, "email", context)
    assert isinstance(result, tuple) == bool(over)
    assert result == outcome(jinja, "email", context)


def test_printing_variables_alone_cannot_reach_the_step_limit():
    assert MAX_NODES * CALL_STEPS <= MAX_STEPS


def test_plain_values_do_not_run_jinja(monkeypatch):
    template = compiled(email={"subject": "Order {{ order.id }}", "html": "<p>{{ name }}{{ note }}</p>"})
    monkeypatch.delattr(Part, "render")
    mail = template.render("email", Context(data={"order": {"id": 7}, "name": "A & B", "note": None}))
    assert (mail.subject, mail.html) == ("Order 7", "<p>A &amp; B</p>")
