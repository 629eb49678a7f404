-- An object goes when nothing refers to it: no other object, no snapshot and no capture.
CREATE TABLE objects (
    id INTEGER PRIMARY KEY,
    hash BLOB NOT NULL UNIQUE,
    kind INTEGER NOT NULL,
    refs INTEGER NOT NULL DEFAULT 0,
    is_whole INTEGER NOT NULL, -- all that it refers to is here, and none of that is known to be damaged
    depth INTEGER, -- null until it counts in the `refs` of what it refers to
    paths INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER NOT NULL DEFAULT 0,
    sent_by TEXT NOT NULL -- the sandbox that clears it away if nothing comes to refer to it
) STRICT;
CREATE INDEX loose_objects ON objects (sent_by) WHERE refs = 0;

-- Apart, so that a change of `refs` does not write the content again.
CREATE TABLE contents (id INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, data BLOB NOT NULL) STRICT;

-- A sandbox's last capture, until it has become a snapshot or been dropped.
CREATE TABLE captures (sandbox TEXT PRIMARY KEY, top BLOB NOT NULL) STRICT;

CREATE TABLE snapshots (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    label TEXT UNIQUE,
    sandbox TEXT NOT NULL,
    is_orphan INTEGER NOT NULL DEFAULT 0, -- only a label or a use keeps it
    reason TEXT NOT NULL,
    call TEXT,
    top BLOB NOT NULL,
    options BLOB NOT NULL, -- the hash of a chunk that holds them
    details TEXT NOT NULL
) STRICT;
CREATE INDEX snapshots_by_sandbox ON snapshots (sandbox, reason, seq);
CREATE INDEX orphans ON snapshots (id) WHERE is_orphan AND label IS NULL;

-- The snapshot of a group's main sandbox uses those of the others, each in the role of its service.
CREATE TABLE uses (
    sandbox TEXT NOT NULL,
    role TEXT NOT NULL,
    snapshot TEXT NOT NULL,
    PRIMARY KEY (sandbox, role)
) STRICT;
CREATE INDEX uses_by_snapshot ON uses (snapshot);

-- A root file system in an engine. The row comes before the image, and goes after it.
CREATE TABLE images (
    snapshot TEXT PRIMARY KEY,
    sandbox TEXT NOT NULL,
    is_freed INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER NOT NULL DEFAULT 0,
    record TEXT NOT NULL
) STRICT;

-- The calls that can be undone.
CREATE TABLE steps (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    sandbox TEXT NOT NULL,
    call TEXT NOT NULL,
    before TEXT,
    is_open INTEGER NOT NULL,
    details TEXT NOT NULL,
    UNIQUE (sandbox, call)
) STRICT;
CREATE INDEX steps_by_snapshot ON steps (before);
CREATE INDEX open_steps ON steps (sandbox) WHERE is_open;

CREATE TABLE histories (
    sandbox TEXT PRIMARY KEY,
    last_change INTEGER NOT NULL DEFAULT 0, -- the step that `undo` takes by default
    last_outside INTEGER NOT NULL DEFAULT 0, -- the step after which others last changed a workspace that they can write
    quiet_boot INTEGER -- the guest under which nothing has run since the last snapshot
) STRICT;

-- What `apply` has put at each path of the copied folder. A null node is a deletion.
CREATE TABLE applied (sandbox TEXT NOT NULL, path BLOB NOT NULL, node BLOB, PRIMARY KEY (sandbox, path)) STRICT;
