"""Whole copies of the SQLite file: for backups, and kept aside before an upgrade or a restore."""

import sqlite3
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from notifyd.files import written_whole
from notifyd.signing import Signer

DATABASE_NAME = "notifyd.db"
APPLICATION_ID = 0x4E544659  # marks the file as ours
KEPT_COPIES = f"{DATABASE_NAME}.before-*"


class Damaged(Exception):
    pass


def read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, isolation_level=None)


def copy(source: Path, target: Path) -> None:
    """A consistent and compact copy, even while the source is being written."""
    with written_whole(target) as draft, closing(read_only(source)) as connection:
        connection.execute("VACUUM INTO ?", (str(draft),))


def verify(path: Path, check: str = "integrity_check") -> None:
    try:
        with closing(read_only(path)) as connection:
            (verdict,) = connection.execute(f"PRAGMA {check}(1)").fetchone()
            is_ours = connection.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID
    except sqlite3.Error as error:
        raise Damaged(str(error)) from None
    if verdict != "ok" or not is_ours:
        raise Damaged(" ".join(verdict.split()) if verdict != "ok" else "it is not a notifyd database")


def stamp(path: Path, taken_at: float) -> None:
    """A restore asks when the backup was taken, to know what came after."""
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("INSERT OR REPLACE INTO state VALUES ('backup taken at', ?)", (str(taken_at),))


# Only columns that every format has. A copy in which one of these fails is removed instead.
_SCRUB = """
    BEGIN;
    CREATE TEMP TABLE gone AS
        SELECT seq FROM notifications WHERE is_erased_user(user_id)
        UNION SELECT notification_seq FROM deliveries WHERE is_erased_address(address)
            AND (SELECT user_id FROM notifications WHERE seq = notification_seq) IS NULL;
    DELETE FROM upload_chunks WHERE upload_id IN (
        SELECT json_extract(value, '$.id') FROM notifications, json_each(body, '$.attachments') WHERE seq IN gone
    );
    DELETE FROM deliveries WHERE notification_seq IN gone;
    DELETE FROM notifications WHERE seq IN gone;
    DELETE FROM devices WHERE is_erased_user(user_id);
    DELETE FROM list_members WHERE is_erased_user(user_id);
    DELETE FROM users WHERE is_erased_user(id);
    DELETE FROM suppressions WHERE is_erased_address(address);
    COMMIT;
"""


def scrub_kept_copies(folder: Path, signer: Signer, erased: Collection[bytes]) -> None:
    for path in folder.glob(KEPT_COPIES):
        try:
            with closing(sqlite3.connect(path, isolation_level=None)) as connection:
                connection.execute("PRAGMA secure_delete = ON")
                connection.create_function(
                    "is_erased_user", 1, lambda name: bool(name) and signer.user_subject(name) in erased
                )
                connection.create_function(
                    "is_erased_address", 1, lambda name: bool(name) and signer.address_subject(name) in erased
                )
                connection.executescript(_SCRUB)
        except sqlite3.Error:
            path.unlink(missing_ok=True)
