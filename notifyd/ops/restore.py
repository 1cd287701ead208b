"""Bringing a backup back, without undoing what people have asked for since, and without mailing them again."""

import os
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from notifyd.clock import Clock
from notifyd.config import Config
from notifyd.core import Core, pausing
from notifyd.errors import Refusal, StartError
from notifyd.files import sync
from notifyd.intake import erasure
from notifyd.signing import Signer
from notifyd.store import (
    Database,
    Transaction,
    carry_over,
    choices,
    counters,
    erasures,
    snapshots,
    state,
    suppressions,
)
from notifyd.store.carry_over import Newer
from notifyd.store.database import locked_folder
from notifyd.units import format_time


@dataclass(slots=True)
class Restored:
    taken_at: float | None = None
    waiting: int = 0
    choices: int = 0
    suppressions: int = 0
    erasures: int = 0
    kept_as: Path | None = None  # the database that was replaced
    warnings: list[str] = field(default_factory=list)


async def restore(config: Config, clock: Clock, backup: Path) -> Restored:
    """Works on a copy, which takes the database's place only when it is complete. Raises StartError."""
    if config.server.database:
        raise StartError(
            "restore is for SQLite; leave server.database out, restore, and then run `notifyd db copy`"
        )
    folder, result = config.server.data_dir, Restored()
    current, workshop = folder / snapshots.DATABASE_NAME, folder / "restoring"
    try:
        with locked_folder(folder):
            shutil.rmtree(workshop, ignore_errors=True)
            workshop.mkdir(mode=0o700)
            try:
                draft = workshop / snapshots.DATABASE_NAME
                draft.touch(mode=0o600)
                shutil.copyfile(backup, draft)
                _verify(draft, backup)
                async with Database.open(workshop) as db:
                    is_readable = await _bring_up_to_date(Core(config, clock, db), current, draft, result)
                _replace(current, draft, is_readable, clock.now(), result)
            finally:
                shutil.rmtree(workshop, ignore_errors=True)
    except OSError as error:
        raise StartError(f"cannot restore: {error.filename}: {error.strerror}") from None
    except Refusal as refusal:
        raise StartError(f"cannot restore: {refusal.detail}") from None
    return result


def _verify(draft: Path, backup: Path) -> None:
    try:
        snapshots.verify(draft)
    except snapshots.Damaged as damage:
        raise StartError(f"{backup} is damaged, and nothing has been changed: {damage}") from None


async def _bring_up_to_date(core: Core, current: Path, draft: Path, result: Restored) -> bool:
    """Returns whether the database that is being replaced could be read."""
    result.taken_at = await state.get(core.db.lookups, "backup taken at")
    await pausing.set_paused(core, None, True)
    try:
        newer = carry_over.read_newer(current, result.taken_at or 0)
        if newer.secret != core.db.secret:
            _rehash(newer, current, core.signer, result)
    except (sqlite3.Error, TypeError):
        newer = None
        result.warnings.append(
            f"The database that this replaces is {'unreadable' if current.exists() else 'missing'}, so opt-outs, "
            f"bounces and erasures from {format_time(result.taken_at) or 'the time of the backup'} "
            f"until {format_time(core.clock.now())} are lost."
        )
    if newer:
        await _carry_over(core, newer, draft)
        result.choices, result.suppressions = len(newer.choices), len(newer.suppressions)
        result.erasures = len(newer.erasures)
    lanes = await counters.read(core.db.lookups, "lane:")
    result.waiting = sum(counts.get("queued", 0) + counts.get("sending", 0) for counts in lanes.values())
    return newer is not None


def _subject_of(signer: Signer, is_user: bool) -> Callable[[str], bytes]:
    return signer.user_subject if is_user else signer.address_subject


def _rehash(newer: Newer, current: Path, signer: Signer, result: Restored) -> None:
    """The replaced database began afresh, under another secret. Its hashes are made again from what it names."""
    old_signer, new_subjects = Signer(newer.secret), {}
    for is_user, name in carry_over.people_in(current):
        if (old := _subject_of(old_signer, is_user)(name)) in newer.choices:
            new_subjects[old] = _subject_of(signer, is_user)(name)
    if lost := len(newer.choices.keys() - new_subjects.keys()):
        result.warnings.append(
            f"The database that this replaces has another signing key, so {lost} opt-outs or erasures in it "
            "cannot be matched to anyone, and are lost."
        )
    newer.choices = {new_subjects[old]: made for old, made in newer.choices.items() if old in new_subjects}
    newer.history = [(new_subjects[old], *rest) for old, *rest in newer.history if old in new_subjects]  # type: ignore[misc]
    newer.erasures = {new_subjects[old]: at for old, at in newer.erasures.items() if old in new_subjects}


async def _carry_over(core: Core, newer: Newer, draft: Path) -> None:
    everyone = carry_over.people_in(draft) if newer.erasures else ()
    erased = {
        person for person in everyone if _subject_of(core.signer, person[0])(person[1]) in newer.erasures
    }
    for is_user, name in sorted(erased, reverse=True):  # users first, which frees their addresses
        with suppress(Refusal):  # an address that another user has
            await (erasure.erase_user if is_user else erasure.erase_address)(core, name)

    async def store(tx: Transaction) -> None:
        for subject, made in newer.choices.items():
            # Opt-outs that only the backup knows stay, unless the person has since chosen that very thing anew.
            decided = {(choice.category, choice.channel) for choice in made}
            older = [
                c
                for c in await choices.of(tx, subject)
                if not c.enabled and (c.category, c.channel) not in decided
            ]
            await choices.replace(tx, subject, [*older, *made])
        for subject, choice, at, source in newer.history:
            await choices.record(tx, subject, choice, at, source)
        for entry in newer.suppressions:
            await suppressions.add(tx, entry)
        for subject, at in newer.erasures.items():
            await erasures.add(tx, subject, at)
        await carry_over.add_provider_calls(tx, newer.provider_calls)

    await core.db.write(store)


def _replace(current: Path, draft: Path, is_readable: bool, now: float, result: Restored) -> None:
    """The old database is never overwritten: it stays beside the new one, under another name."""
    when = f"{datetime.fromtimestamp(now, UTC):%Y%m%dT%H%M%S}"
    if current.exists():
        result.kept_as = current.with_name(f"{current.name}.before-restore-{when}")
        try:
            snapshots.copy(current, result.kept_as)
        except sqlite3.Error:
            is_readable = False
        if not is_readable:
            result.kept_as.unlink(missing_ok=True)
            result.kept_as = current.with_name(f"{current.name}.damaged-{when}")
            for suffix in ("", "-wal"):
                with suppress(FileNotFoundError):
                    os.link(f"{current}{suffix}", f"{result.kept_as}{suffix}")
    for suffix in ("-wal", "-shm"):
        Path(f"{current}{suffix}").unlink(missing_ok=True)
    if os.geteuid() == 0:  # run by root, for a daemon that has a user of its own
        owner = current.parent.stat()
        for path in filter(None, (draft, result.kept_as, current.with_name("notifyd.lock"))):
            os.chown(path, owner.st_uid, owner.st_gid)
    sync(draft)
    draft.replace(current)
    sync(current.parent)
