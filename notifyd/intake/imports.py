"""Importing users in bulk, and the lists that they join."""

import asyncio
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from pydantic import Field, StrictBool, ValidationError, model_validator

from notifyd.config.schema import Name
from notifyd.core import Core, consent
from notifyd.errors import Refusal, suggest
from notifyd.fields import Email, Strict, explain
from notifyd.intake.plan import require_category
from notifyd.intake.request import Key, Line, Locale, check_data
from notifyd.intake.users import Timezone, clean_phone_field, move_held
from notifyd.model import Choice, User, dump, load, new_id
from notifyd.policy.consent import has_left
from notifyd.store import Rank, Reader, Transaction, choices, lists, users

MOST_ROWS = 1000
ROWS_PER_STEP = 100


class Row(Strict):
    id: Key | None = None
    email: Email | None = None
    phone: Line | None = None
    name: Line | None = None
    locale: Locale | None = None
    timezone: Timezone | None = None
    attributes: dict[str, Any] | None = None


class Import(Strict):
    users: list[Any] = Field(
        max_length=MOST_ROWS
    )  # each is checked on its own, so that a bad row fails alone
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
            for _, row in rows:
                is_known = await _find(core.db.lookups, row) is not None
                result.created, result.updated = result.created + (not is_known), result.updated + is_known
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
    """Returns the users whose quiet hours have moved, with their time zone."""
    moved = []
    if asked.list:
        await lists.create(tx, asked.list)
    for index, row in rows:
        before = await _find(tx, row)
        given = {name: value for name, value in vars(row).items() if value and name != "attributes"}
        user = replace(before or User(row.id or new_id(core.clock.now())), **given)
        if row.attributes:
            attributes = load(user.attributes) | row.attributes
            try:
                check_data(attributes, "attributes")
            except Refusal as refusal:
                result.errors.append(BadRow(index, refusal.field, refusal.detail))
                continue
            user.attributes = dump(attributes)
        if user != before:
            await users.put(tx, user)
        if before and user.quiet_start and user.timezone != before.timezone:
            moved.append(user.id)
        if asked.list:
            await lists.add_member(tx, asked.list, user.id)
        if asked.opted_out or asked.opted_in:
            result.kept_opted_out += not await _bring_consent(core, tx, user, asked.opted_in, source)
        result.created, result.updated = result.created + (not before), result.updated + bool(before)
    return moved


async def _bring_consent(core: Core, tx: Transaction, user: User, opted_in: str | None, source: str) -> bool:
    """Opt the user in to a category, or else out of everything. False if that would undo an opt-out."""
    addresses = [core.signer.address_subject(address) for address in (user.email, user.phone) if address]
    if not opted_in:
        await consent.choose(core, tx, Choice("", "", False), source, user.id, addresses)
        return True
    for subject in (core.signer.user_subject(user.id), *addresses):
        if has_left(await choices.of(tx, subject), opted_in):
            return False
    await consent.choose(core, tx, Choice(opted_in, "", True), source, user.id, [])
    return True


async def require_lists(db: Reader, names: list[str]) -> list[lists.UserList]:
    known = {each.name: each for each in await lists.every(db)}
    for name in names:
        if name not in known:
            raise Refusal("not_found", f"there is no list {name!r}{suggest(name, known)}", field="list")
    return [known[name] for name in names]


async def delete_list(core: Core, name: str) -> None:
    """The users stay."""

    async def delete_some(tx: Transaction) -> bool:
        await require_lists(tx, [name])
        members = await lists.members(tx, name, "", 5 * ROWS_PER_STEP)
        for user_id in members:
            await lists.remove_member(tx, name, user_id)
        if not members:
            await lists.delete(tx, name)
        return not members

    while not await core.db.write(delete_some, Rank.BULK):
        pass
