"""Importing users in bulk."""

import asyncio
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from pydantic import Field, StrictBool, ValidationError, model_validator

from notifyd.config.schema import Name
from notifyd.core import Core, consent
from notifyd.errors import Refusal
from notifyd.fields import Email, Strict, explain
from notifyd.intake.plan import require_category
from notifyd.intake.request import Key, Line, Locale, UserId, check_data
from notifyd.intake.users import QuietHours, Timezone, clean_phone_field, move_held
from notifyd.model import Choice, User, dump, load, new_id
from notifyd.policy.consent import has_left
from notifyd.spreadsheets.cells import as_cell
from notifyd.store import Rank, Reader, Transaction, choices, lists, users

MOST_ROWS = 1000
ROWS_PER_STEP = 40


class Row(Strict):
    id: UserId | None = None
    email: Email | None = None
    phone: Line | None = None
    name: Line | None = None
    locale: Locale | None = None
    timezone: Timezone | None = None
    quiet_hours: QuietHours | None = None
    attributes: dict[str, Any] | None = None


class Import(Strict):
    # Each is checked on its own, so that a bad row fails alone.
    users: list[Any] = Field(max_length=MOST_ROWS)
    list: Name | None = None
    dry_run: StrictBool = False
    opted_out: StrictBool = False
    opted_in: Key | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.opted_out and self.opted_in:
            raise ValueError("give `opted_out` or `opted_in`, not both")
        return self


@dataclass(slots=True)
class BadRow:
    index: int  # in the request's `users`, from 0
    field: str | None
    detail: str


@dataclass(slots=True)
class Imported:
    created: int = 0
    updated: int = 0
    kept_opted_out: int = 0  # whom `opted_in` left alone, because they had unsubscribed
    errors: list[BadRow] = field(default_factory=list)


async def import_users(core: Core, asked: Import, source: str) -> Imported:
    """Fields that a row leaves out stay as they are, so importing the same rows again changes nothing."""
    if asked.opted_in:
        require_category(core, asked.opted_in)
    result = Imported()
    if asked.list and not asked.dry_run and not asked.users:
        await core.db.write(partial(lists.create, name=asked.list))
    for start in range(0, len(asked.users), ROWS_PER_STEP):
        rows = []
        for index, fields in enumerate(asked.users[start : start + ROWS_PER_STEP], start):
            try:
                rows.append((index, _read_row(core, fields)))
            except Refusal as refusal:
                result.errors.append(BadRow(index, refusal.field, refusal.detail))
        if asked.dry_run:
            for index, row in rows:
                await _consider(core, core.db.lookups, asked, index, row, result)
            await asyncio.sleep(0)
            continue
        for user_id in await core.db.write(partial(_store, core, asked, rows, source, result), Rank.BULK):
            await move_held(core, user_id)
    result.errors.sort(key=lambda bad: bad.index)
    return result


def _read_row(core: Core, fields: Any) -> Row:
    try:
        row = Row.model_validate(fields)
    except ValidationError as error:
        name, problem = explain(error, Row)[0]
        raise Refusal("invalid_request", f"{name or 'the row'}: {problem}", field=name or None) from None
    if not (row.id or row.email or row.phone):
        raise Refusal("invalid_request", "the row has no id, email or phone")
    check_data(row.attributes, "attributes")
    return row.model_copy(update={"phone": clean_phone_field(core, row.phone, "phone")}) if row.phone else row


async def _find(db: Reader, row: Row) -> User | None:
    if row.id:
        return await users.get(db, row.id)
    found = await users.page(db, "", 1, row.email) if row.email else []
    if not found and row.phone:
        # Two people may share a phone, so it names a user only where their email does not say otherwise.
        found = [user for user in await users.page(db, "", 10, row.phone) if not (user.email and row.email)]
    return found[0] if found else None


async def _store(
    core: Core, asked: Import, rows: list[tuple[int, Row]], source: str, result: Imported, tx: Transaction
) -> list[str]:
    """Returns the users whose quiet hours have moved."""
    moved = []
    if asked.list:
        await lists.create(tx, asked.list)
    for index, row in rows:
        change = await _consider(core, tx, asked, index, row, result)
        if change is None:
            continue
        before, user = change.before, change.after
        if user != before:
            await users.put(tx, user)
        if before and before.quiet_start and _night_of(user) != _night_of(before):
            moved.append(user.id)
        if asked.list:
            await lists.add_member(tx, asked.list, user.id)
        if asked.opted_out:
            await consent.choose(core, tx, Choice("", "", False), source, user.id, _addresses(core, user))
        elif asked.opted_in and not change.has_left:
            await consent.choose(core, tx, Choice(asked.opted_in, "", True), source, user.id, [])
    return moved


@dataclass(frozen=True, slots=True)
class _Change:
    before: User | None
    after: User
    has_left: bool  # the category of `opted_in`


async def _consider(
    core: Core, db: Reader, asked: Import, index: int, row: Row, result: Imported
) -> _Change | None:
    """Work out what a row would change, and count it. A dry run goes no further."""
    before = await _find(db, row)
    try:
        user = _merge(before or User(row.id or new_id(core.clock.now())), row)
    except Refusal as refusal:
        result.errors.append(BadRow(index, refusal.field, refusal.detail))
        return None
    is_gone = False
    if asked.opted_in:
        for subject in (core.signer.user_subject(user.id), *_addresses(core, user)):
            is_gone |= has_left(await choices.of(db, subject), asked.opted_in)
    result.created += before is None
    result.updated += before is not None
    result.kept_opted_out += is_gone
    return _Change(before, user, is_gone)


def _merge(user: User, row: Row) -> User:
    given = {name: getattr(row, name) for name in ("name", "email", "phone", "locale", "timezone")}
    if row.quiet_hours:
        given |= {"quiet_start": row.quiet_hours.start, "quiet_end": row.quiet_hours.end}
    if row.attributes:
        attributes = load(user.attributes)
        for name, value in row.attributes.items():
            # A CSV holds only text: importing an export must not turn false into "false", which tests as true.
            if value is not None and not (name in attributes and value == as_cell(attributes[name]).strip()):
                attributes[name] = value
        check_data(attributes, "attributes")
        given["attributes"] = dump(attributes) if attributes else None
    return replace(user, **{name: value for name, value in given.items() if value})


def _night_of(user: User) -> tuple[str | None, ...]:
    return user.timezone, user.quiet_start, user.quiet_end


def _addresses(core: Core, user: User) -> list[bytes]:
    return [core.signer.address_subject(address) for address in (user.email, user.phone) if address]
