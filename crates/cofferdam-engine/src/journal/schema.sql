CREATE TABLE home (id TEXT NOT NULL) STRICT;

CREATE TABLE sandboxes (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    life TEXT NOT NULL CHECK (life IN ('live', 'removing', 'removed')),
    removed_ms INTEGER,
    record TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX sandboxes_in_use ON sandboxes (name) WHERE life <> 'removed';
CREATE INDEX sandboxes_by_name ON sandboxes (name);

-- The transcript. A call has one 'call' entry and at most one 'result'.
-- `call` is cleared when its id may be used again.
CREATE TABLE entries (
    seq INTEGER PRIMARY KEY,
    sandbox INTEGER NOT NULL,
    at_ms INTEGER NOT NULL,
    kind TEXT NOT NULL,
    call TEXT,
    answers INTEGER, -- of a result: its call's seq
    lost INTEGER NOT NULL DEFAULT 0,
    body TEXT NOT NULL,
    stdout BLOB,
    stderr BLOB
) STRICT;
CREATE UNIQUE INDEX entries_by_call ON entries (sandbox, call, kind);

-- Calls that have no result yet, or one that no caller has seen.
CREATE TABLE open_calls (
    sandbox INTEGER NOT NULL,
    call TEXT NOT NULL,
    ended INTEGER NOT NULL,
    PRIMARY KEY (sandbox, call)
) STRICT, WITHOUT ROWID;
