"""Dead letters by cause: fix, replay and drop."""

from typing import Annotated, Any

from aiohttp import web
from pydantic import Field

from notifyd.api import bodies, dlq
from notifyd.api.notifications import get_notification
from notifyd.api.views import NotificationView
from notifyd.errors import Refusal
from notifyd.fields import Strict
from notifyd.intake.amend import Fix
from notifyd.intake.request import Key
from notifyd.store import counters, dead_letters
from notifyd.store.dead_letters import Letter
from notifyd.web.admin.display import as_json, counted
from notifyd.web.admin.visit import Pages, Visit

pages = Pages()

STRETCH = 1000  # the letters that one page reads and groups
LISTED = 50


class Cause(Strict):
    reason: Key
    channel: Key
    category: Key


class Place(Strict):
    cursor: Annotated[str, Field(pattern=r"^[0-9]{1,18}\.[0-9]{1,18}$")] | None = None


async def _stretch(visit: Visit) -> tuple[list[Letter], str | None]:
    """The letters from the page's cursor on, and the cursor for those beyond them."""
    first, _, second = (visit.read(Place).cursor or "").partition(".")
    before = (int(first), int(second)) if first else dead_letters.NEWEST
    letters = await dead_letters.newest(visit.core.db.searches, before, STRETCH + 1)
    return letters[:STRETCH], _cursor(letters[STRETCH - 1]) if len(letters) > STRETCH else None


def _cursor(letter: Letter) -> str:
    return f"{letter.notification_seq}.{letter.seq}"


def _cause(letter: Letter) -> tuple[str, ...]:
    return letter.reason, letter.channel, letter.category


@pages("GET", "dead-letters")
async def list_causes(visit: Visit) -> web.Response:
    letters, older = await _stretch(visit)
    groups: dict[tuple[str, ...], list[Letter]] = {}
    for letter in letters:
        groups.setdefault(_cause(letter), []).append(letter)
    lanes = await counters.read(visit.core.db.lookups, "lane:")
    return visit.show(
        "dead_letters",
        groups=sorted(groups.values(), key=len, reverse=True),
        read=len(letters),
        total=sum(counts.get("dlq", 0) for counts in lanes.values()),
        older=older,
    )


@pages("GET", "cause")
async def list_letters(visit: Visit) -> web.Response:
    letters, older = await _stretch(visit)
    cause = visit.read(Cause).model_dump()
    found = [letter for letter in letters if _cause(letter) == tuple(cause.values())]
    if len(found) > LISTED:
        found, older = found[:LISTED], _cursor(found[LISTED - 1])
    return visit.show("cause", cause=cause, letters=found, older=older)


def _selection(visit: Visit) -> dlq.Selection:
    """One delivery, or a cause. A group's form has `until`, which spares what was sent after it was shown."""
    return dlq.Selection(ids=[visit.id]) if "id" in visit.fields else visit.read(dlq.Selection)


def report(
    visit: Visit, verb: str, done: int, skipped: list[dict[str, str]], page: str, **query: Any
) -> web.Response:
    words = f"{verb} {counted(done, 'delivery', 'deliveries')}."
    if skipped:
        words += f" Left {skipped[0]['id']}{' and others' if skipped[1:] else ''}: {skipped[0]['reason']}."
    return visit.done(words, page, "warn" if skipped or not done else "good", **query)


@pages("POST", "replay")
async def replay(visit: Visit) -> web.Response:
    result = await dlq.replay_dead_letters(visit.call, _selection(visit))
    one = visit.fields.get("id")
    return report(
        visit, "Replayed", result.replayed, result.skipped, "message" if one else "dead-letters", id=one
    )


@pages("POST", "drop")
async def drop(visit: Visit) -> web.Response:
    result = await dlq.drop_dead_letters(visit.call, _selection(visit))
    return report(visit, "Dropped", result.dropped, result.skipped, "dead-letters")


def _editable(message: NotificationView, delivery_id: str) -> dict[str, str]:
    """The fields of the form, as they are stored now."""
    delivery = next((each for each in message.deliveries if each.id == delivery_id), None)
    if delivery is None:
        raise Refusal("not_found", f"there is no delivery {delivery_id!r}")
    values = {"address": delivery.address or ""} if delivery.channel in ("email", "sms") else {}
    if message.template_id:
        values["data"] = as_json(message.data or {})
    elif message.content is not None:
        parts = ("subject", "body", "html") if message.content.get("html") else ("subject", "body")
        values |= {part: message.content.get(part, "") for part in parts}
    return values


@pages("GET", "fix")
async def show_fix(visit: Visit) -> web.Response:
    message = await get_notification(visit.call, visit.id)
    return visit.show("fix", message=message, values=_editable(message, visit.id), refusal=None)


@pages("POST", "fix")
async def fix_and_replay(visit: Visit) -> web.Response:
    message = await get_notification(visit.call, visit.id)
    stored = _editable(message, visit.id)
    typed = {name: visit.fields.get(name, value) for name, value in stored.items()}
    # A form changes line ends on its way, and that is no edit.
    changed = {name: text for name, text in typed.items() if text.splitlines() != stored[name].splitlines()}
    try:
        if changed:
            await dlq.fix_dead_letter(visit.call, visit.id, _as_fix(changed))
    except Refusal as refusal:
        return visit.show("fix", refusal.status, message=message, values=typed, refusal=refusal)
    return await replay(visit)


def _as_fix(changed: dict[str, str]) -> Fix:
    fix: dict[str, Any] = {}
    if "address" in changed:
        fix["to"] = {"email" if "@" in changed["address"] else "phone": changed["address"]}
    if "data" in changed:
        try:
            fix["data"] = bodies.parse_json(changed["data"].encode())
        except Refusal as refusal:
            raise Refusal(refusal.code, refusal.detail.replace("the body", "the data")) from None
    if content := {part: changed[part] for part in ("subject", "body", "html") if part in changed}:
        fix["content"] = content
    return bodies.validate(Fix, fix)
