-- Times are Unix seconds. `seq` is the order of arrival and stays inside the daemon; `id` is what callers see.

CREATE TABLE secrets (
    name  TEXT PRIMARY KEY,
    value BLOB NOT NULL
) WITHOUT ROWID;

CREATE TABLE state (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL  -- JSON
) WITHOUT ROWID;

-- People ---------------------------------------------------------------------------------------------------

CREATE TABLE users (
    id          TEXT PRIMARY KEY,
    name        TEXT,
    email       TEXT,
    phone       TEXT,
    locale      TEXT,
    timezone    TEXT,
    quiet_start TEXT,
    quiet_end   TEXT,
    attributes  TEXT,  -- JSON
    email_key   INTEGER,
    phone_key   INTEGER
);
CREATE INDEX users_by_email ON users (email_key) WHERE email_key IS NOT NULL;
CREATE INDEX users_by_phone ON users (phone_key) WHERE phone_key IS NOT NULL;

CREATE TABLE devices (
    id              TEXT PRIMARY KEY,
    user_id         TEXT NOT NULL,
    platform        TEXT NOT NULL,
    token           TEXT NOT NULL,
    keys            TEXT,  -- JSON, for Web Push
    registered_at   REAL NOT NULL,
    disabled_reason TEXT,
    UNIQUE (platform, token)
);
CREATE INDEX devices_by_user ON devices (user_id);

CREATE TABLE lists (
    name TEXT PRIMARY KEY
) WITHOUT ROWID;

CREATE TABLE list_members (
    list    TEXT NOT NULL,
    user_id TEXT NOT NULL,
    PRIMARY KEY (list, user_id)
) WITHOUT ROWID;

-- `subject` is the keyed hash of a user id or an address, so a choice outlives the user's erasure.
-- An empty category means all of them; an empty channel means the subscription itself.
CREATE TABLE choices (
    subject  BLOB NOT NULL,
    category TEXT NOT NULL,
    channel  TEXT NOT NULL,
    enabled  INTEGER NOT NULL,
    PRIMARY KEY (subject, category, channel)
) WITHOUT ROWID;

CREATE TABLE consent_history (
    seq      INTEGER PRIMARY KEY,
    subject  BLOB NOT NULL,
    category TEXT NOT NULL,
    channel  TEXT NOT NULL,
    enabled  INTEGER NOT NULL,
    at       REAL NOT NULL,
    source   TEXT NOT NULL
);
CREATE INDEX consent_history_by_subject ON consent_history (subject);

CREATE TABLE erasures (
    subject BLOB NOT NULL,
    at      REAL NOT NULL
);
CREATE INDEX erasures_by_time ON erasures (at);

CREATE TABLE suppressions (
    address    TEXT PRIMARY KEY,  -- folded to one letter case; once erased, its keyed hash
    reason     TEXT NOT NULL,
    detail     TEXT NOT NULL,
    created_at REAL NOT NULL
) WITHOUT ROWID;

-- Messages -------------------------------------------------------------------------------------------------

CREATE TABLE templates (
    id         TEXT NOT NULL,
    version    INTEGER NOT NULL,  -- counted across the template's locales
    locale     TEXT NOT NULL,     -- empty for the default
    source     TEXT,              -- JSON; null records a removal
    origin     TEXT NOT NULL,     -- 'file' or 'api'
    created_at REAL NOT NULL,
    PRIMARY KEY (id, version)
);

CREATE TABLE campaigns (
    seq              INTEGER PRIMARY KEY AUTOINCREMENT,
    id               TEXT NOT NULL UNIQUE,
    name             TEXT NOT NULL,
    caller           TEXT NOT NULL,
    category         TEXT NOT NULL,
    template_id      TEXT NOT NULL,
    created_at       REAL NOT NULL,
    starts_at        REAL NOT NULL,
    idempotency_key  TEXT,
    request_hash     BLOB,
    state            TEXT NOT NULL,
    cursor           TEXT NOT NULL,
    memberships_done INTEGER NOT NULL,
    reached          INTEGER NOT NULL,
    fanned_out       INTEGER NOT NULL,
    sweep_after      INTEGER,
    finished_at      REAL,
    spec             TEXT NOT NULL,  -- JSON
    UNIQUE (idempotency_key, caller)
);
CREATE INDEX campaigns_unfinished ON campaigns (seq) WHERE finished_at IS NULL;

CREATE TABLE notifications (
    seq             INTEGER PRIMARY KEY AUTOINCREMENT,
    id              TEXT NOT NULL UNIQUE,
    created_at      REAL NOT NULL,
    caller          TEXT NOT NULL,  -- the API key's name; empty for the daemon's own callbacks
    category        TEXT NOT NULL,
    priority        TEXT NOT NULL,
    user_id         TEXT,
    template_id     TEXT,
    locale          TEXT,
    send_at         REAL,
    idempotency_key TEXT,
    request_hash    BLOB,
    sensitive       INTEGER NOT NULL,
    campaign_seq    INTEGER,
    digest_seq      INTEGER,  -- the notification that it was folded into; it then has no deliveries
    reason          TEXT,  -- why nothing was to be sent
    skipped         TEXT,  -- JSON: the channels left out, each with its reason
    body            TEXT   -- JSON; null once wiped
);
CREATE UNIQUE INDEX notifications_by_key ON notifications (idempotency_key, caller)
    WHERE idempotency_key IS NOT NULL;
CREATE INDEX notifications_by_user ON notifications (user_id) WHERE user_id IS NOT NULL;
CREATE INDEX notifications_by_campaign ON notifications (campaign_seq) WHERE campaign_seq IS NOT NULL;
CREATE INDEX notifications_by_digest ON notifications (digest_seq) WHERE digest_seq IS NOT NULL;
CREATE INDEX notifications_unusual_by_user ON notifications (user_id)
    WHERE reason IS NOT NULL OR digest_seq IS NOT NULL;
CREATE INDEX notifications_suppressed ON notifications (seq) WHERE reason IS NOT NULL;

-- The outbox. A line is one recipient's open deliveries in one lane; only its head may be claimed.
CREATE TABLE deliveries (
    seq              INTEGER PRIMARY KEY AUTOINCREMENT,
    head             INTEGER NOT NULL,
    notification_seq INTEGER NOT NULL,
    id               TEXT NOT NULL,
    channel          TEXT NOT NULL,
    lane             TEXT NOT NULL,
    line             INTEGER NOT NULL,
    status           TEXT NOT NULL,
    reason           TEXT,
    created_at       REAL NOT NULL,
    due_at           REAL NOT NULL,
    next_attempt_at  REAL,
    expires_at       REAL,
    address          TEXT,
    address_key      INTEGER,
    pinned           INTEGER NOT NULL,
    device_id        TEXT,
    fallback_step    INTEGER,
    campaign_seq     INTEGER,
    needs_cleanup    INTEGER NOT NULL,
    attempts         INTEGER NOT NULL,
    attempts_used    INTEGER NOT NULL,
    failures         INTEGER NOT NULL,
    crashes          INTEGER NOT NULL,
    node             TEXT,  -- with several nodes, the one that has it
    provider         TEXT,
    provider_ref     TEXT,
    template_version INTEGER,
    last_error       TEXT,
    attempted_at     REAL,
    failed_at        REAL,
    delivered_at     REAL,
    history          TEXT NOT NULL  -- JSON lines
);
CREATE INDEX deliveries_by_notification ON deliveries (notification_seq);
CREATE INDEX deliveries_by_status ON deliveries (status, notification_seq);
CREATE INDEX deliveries_by_address ON deliveries (address_key, notification_seq) WHERE address_key IS NOT NULL;
CREATE INDEX deliveries_by_campaign ON deliveries (campaign_seq, status) WHERE campaign_seq IS NOT NULL;
-- SQLite uses a partial index only for a query that repeats its condition word for word.
CREATE INDEX deliveries_ready ON deliveries (lane, next_attempt_at) WHERE head = 1 AND status = 'queued';
CREATE INDEX deliveries_in_line ON deliveries (line, head DESC, due_at) WHERE status IN ('queued', 'sending');
CREATE INDEX deliveries_by_due ON deliveries (lane, due_at) WHERE status = 'queued';
-- One person's few failures among their many messages. The low bits of a line stand for the person.
-- For an IN list of more than two, SQLite would build a temporary table at every write.
CREATE INDEX deliveries_unsent_by_person ON deliveries ((line & 65535), status, notification_seq)
    WHERE status <> 'queued' AND status <> 'sending' AND status <> 'sent' AND status <> 'delivered';
CREATE INDEX deliveries_unsent_by_address ON deliveries (address_key, status, notification_seq)
    WHERE status <> 'queued' AND status <> 'sending' AND status <> 'sent' AND status <> 'delivered';
CREATE INDEX deliveries_falling_back ON deliveries (due_at) WHERE status = 'queued' AND reason = 'fallback';
CREATE INDEX deliveries_expiring ON deliveries (expires_at) WHERE status = 'queued' AND expires_at IS NOT NULL;

-- An attachment, stored in steps before its notification is. It goes at `discard_at`; null keeps it.
CREATE TABLE uploads (
    id         TEXT PRIMARY KEY,
    discard_at REAL
) WITHOUT ROWID;
CREATE INDEX uploads_to_discard ON uploads (discard_at) WHERE discard_at IS NOT NULL;

CREATE TABLE upload_chunks (
    upload_id TEXT NOT NULL,
    position  INTEGER NOT NULL,
    data      BLOB NOT NULL,
    PRIMARY KEY (upload_id, position)
);

-- Things remembered for a while: dedup keys, sends under a per-user limit, receipts already seen.
CREATE TABLE marks (
    key        BLOB NOT NULL,
    expires_at REAL NOT NULL,
    note       TEXT NOT NULL,
    PRIMARY KEY (key, expires_at, note)
) WITHOUT ROWID;
CREATE INDEX marks_by_expiry ON marks (expires_at);

-- Providers ------------------------------------------------------------------------------------------------

-- Calls in short slots of time, by which rates and quotas hold across a restart.
CREATE TABLE provider_calls (
    provider TEXT NOT NULL,
    slot     INTEGER NOT NULL,
    calls    INTEGER NOT NULL,
    last_at  REAL NOT NULL,
    PRIMARY KEY (provider, slot)
) WITHOUT ROWID;

-- Kept only for providers that send receipts.
CREATE TABLE provider_refs (
    provider     TEXT NOT NULL,
    ref          TEXT NOT NULL,
    delivery_seq INTEGER NOT NULL,
    PRIMARY KEY (provider, ref)
) WITHOUT ROWID;
CREATE INDEX provider_refs_by_delivery ON provider_refs (delivery_seq);

-- Written with each status change, so that nothing is counted on demand.
CREATE TABLE counters (
    scope TEXT NOT NULL,
    name  TEXT NOT NULL,
    value INTEGER NOT NULL,
    PRIMARY KEY (scope, name)
) WITHOUT ROWID;

-- The same over time, in slots of a minute, an hour and a day; a length of 0 is all time.
CREATE TABLE stats (
    length INTEGER NOT NULL,
    start  INTEGER NOT NULL,
    name   TEXT NOT NULL,
    value  INTEGER NOT NULL,
    PRIMARY KEY (length, start, name)
) WITHOUT ROWID;
