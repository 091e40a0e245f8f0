-- `replied` says in which of its tenant's two queues a run waits.
-- A run's rows in `tallies` are current while `tallied_as` equals its status. `RunRow` explains the other columns.
ALTER TABLE runs ADD replied INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD id_is_chosen INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD tallied_as TEXT;
ALTER TABLE runs ADD started_at REAL NOT NULL DEFAULT 0;
ALTER TABLE runs ADD ended_at REAL;
ALTER TABLE runs ADD cost REAL NOT NULL DEFAULT 0;
ALTER TABLE runs ADD tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD error_type TEXT;
ALTER TABLE runs ADD unpriced_calls INTEGER AS (coalesce(json_extract(usage, '$.unpriced_calls'), 0));
ALTER TABLE runs ADD reserved_tokens INTEGER AS (coalesce(json_extract(usage, '$.reserved_tokens'), 0));
ALTER TABLE runs ADD parent TEXT;
ALTER TABLE runs ADD forked_from TEXT;
ALTER TABLE runs ADD first_source TEXT;
ALTER TABLE runs ADD source_thread_key TEXT;
ALTER TABLE runs ADD source_owner TEXT;
ALTER TABLE runs ADD root_thread TEXT;
ALTER TABLE runs ADD continues TEXT;
ALTER TABLE runs ADD is_continued INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD events_after INTEGER NOT NULL DEFAULT 0;
DROP INDEX runs_due;
CREATE INDEX runs_due ON runs (tenant, replied, priority DESC, due, name) WHERE due IS NOT NULL;
CREATE INDEX runs_running ON runs (due) WHERE status = 'running';
CREATE INDEX runs_by_owner ON runs (owner, tenant) WHERE owner IS NOT NULL;
CREATE INDEX runs_by_start ON runs (started_at, tenant);
CREATE INDEX runs_by_error ON runs (error_type, tenant) WHERE error_type IS NOT NULL;
CREATE INDEX runs_by_parent ON runs (parent, tenant) WHERE parent IS NOT NULL;
CREATE INDEX children_by_thread ON runs (root_thread, tenant) WHERE root_thread IS NOT NULL;
CREATE INDEX runs_by_series ON runs (continues, tenant) WHERE continues IS NOT NULL;
CREATE INDEX forks_by_source ON runs (forked_from, tenant) WHERE forked_from IS NOT NULL;
CREATE INDEX forks_by_thread ON runs (source_thread_key, tenant) WHERE source_thread_key IS NOT NULL;
CREATE INDEX forks_by_owner ON runs (source_owner, tenant) WHERE source_owner IS NOT NULL;

-- The queue with the lowest `served` has waited longest for a place.
CREATE TABLE queues (
    served INTEGER PRIMARY KEY, tenant TEXT NOT NULL, replied INTEGER NOT NULL, UNIQUE (tenant, replied));
-- This holds each lease's latest batch that released it or had no records. Any other is known by its records.
CREATE TABLE batches (run INTEGER, epoch INTEGER, id INTEGER NOT NULL, PRIMARY KEY (run, epoch)) WITHOUT ROWID;
-- This holds the sums of each run's journal. `durations` lists microseconds, with commas between them.
CREATE TABLE tallies (
    run INTEGER, grouped_by TEXT, name TEXT, total INTEGER NOT NULL, failed INTEGER NOT NULL, tokens INTEGER NOT NULL,
    cost REAL NOT NULL, unpriced_calls INTEGER NOT NULL, reserved_tokens INTEGER NOT NULL, durations TEXT,
    PRIMARY KEY (run, grouped_by, name)) WITHOUT ROWID;
-- This holds what a search of runs looks in: see `journal/run_search.py`. It is apart from `runs`, whose rows often change.
CREATE TABLE run_words (run INTEGER PRIMARY KEY, words TEXT NOT NULL);
CREATE TABLE tombstones (hash BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE threads (
    thread TEXT, tenant TEXT, owner TEXT, active_at REAL NOT NULL, title TEXT,
    is_hidden INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (thread, tenant)) WITHOUT ROWID;
CREATE INDEX threads_by_activity ON threads (tenant, active_at);
-- This lists everyone who has had a run on a thread, and so may go on there.
CREATE TABLE thread_callers (thread TEXT, tenant TEXT, caller TEXT, PRIMARY KEY (thread, tenant, caller)) WITHOUT ROWID;
CREATE INDEX threads_by_caller ON thread_callers (caller, tenant);
CREATE TABLE events (
    number INTEGER PRIMARY KEY AUTOINCREMENT, tenant TEXT NOT NULL, id TEXT NOT NULL, name TEXT NOT NULL,
    value TEXT NOT NULL, at REAL NOT NULL, expires_at REAL NOT NULL, UNIQUE (tenant, id));
CREATE INDEX events_by_name ON events (tenant, name);
CREATE INDEX events_expiring ON events (expires_at);
-- This says which runs wait for the events of each name, or for a breaker.
CREATE TABLE waits (run INTEGER, tenant TEXT NOT NULL, name TEXT, schema TEXT NOT NULL, PRIMARY KEY (run, name));
CREATE INDEX waits_by_name ON waits (name, tenant);
-- This has a row once `migrate` has sealed the file.
CREATE TABLE moved (address TEXT NOT NULL);

ALTER TABLE questions ADD answered_at REAL NOT NULL DEFAULT 0;
ALTER TABLE questions ADD answered_by TEXT;
ALTER TABLE questions ADD answered_by_name TEXT;
CREATE INDEX questions_answered ON questions (answered_at, number) WHERE state = 'answered';

ALTER TABLE shared ADD tenant TEXT;
ALTER TABLE shared ADD owner TEXT;
ALTER TABLE shared ADD thread TEXT;
ALTER TABLE shared ADD expires_at REAL;
CREATE INDEX shared_by_owner ON shared (owner, tenant) WHERE owner IS NOT NULL;
CREATE INDEX shared_by_thread ON shared (thread, tenant) WHERE thread IS NOT NULL;
CREATE INDEX shared_expiring ON shared (expires_at) WHERE expires_at IS NOT NULL;

-- A worker of format 1 loses its leases. Its runs go on when those would have run out, as after a crash.
UPDATE runs SET epoch = epoch + 1 WHERE status = 'running';

UPDATE runs SET replied = 1 WHERE status = 'queued' AND number IN (SELECT run FROM inbox WHERE kind <> 'resume');

UPDATE runs SET cost = coalesce(json_extract(usage, '$.cost'), 0),
    tokens = coalesce(json_extract(usage, '$.input_tokens'), 0) + coalesce(json_extract(usage, '$.output_tokens'), 0),
    started_at = (SELECT at / 1e6 FROM records j WHERE j.id = (number << 32) + 1);
INSERT INTO run_words
SELECT number, words_of_run(r.id, thread, value, meta) FROM runs r JOIN records j ON j.id = (number << 32) + 1;
UPDATE runs SET (ended_at, error_type) = (
    SELECT at / 1e6, CASE kind WHEN 'failed' THEN json_extract(value, '$.type') END FROM records j
    WHERE j.id < (number + 1) << 32 ORDER BY j.id DESC LIMIT 1)
WHERE status IN ('done', 'failed', 'cancelled');

-- A fork of a fork has several `forked` records, and the last is its own.
UPDATE runs SET started_at = fork.at / 1e6, forked_from = json_extract(meta, '$.from'),
    first_source = json_extract(meta, '$.home.id'), source_owner = json_extract(meta, '$.home.owner'),
    source_thread_key = coalesce(json_extract(meta, '$.home.thread'), char(10) || json_extract(meta, '$.home.id'))
FROM (SELECT id >> 32 AS run, max(id), at, meta FROM records WHERE kind = 'forked' GROUP BY id >> 32) fork
WHERE number = fork.run;

-- Format 1 did not say who made an id. These are the shapes of a fork's, a generated one and a schedule's.
UPDATE runs SET id_is_chosen = 1 WHERE source_thread_key IS NULL
    AND NOT (id GLOB 'r_*' AND length(id) = 22 AND substr(id, 3) NOT GLOB '*[^0-9a-f]*')
    AND id NOT GLOB '*@????-??-??T??:??:??Z';

-- `writer` is the key of the run that committed an entry. Format 1 wrote a `kept` record with each entry of a
-- thread's log, so the two are paired in order. That goes from the newest, since older runs may have been pruned.
ALTER TABLE kept ADD writer TEXT NOT NULL DEFAULT '';
UPDATE kept SET writer = found.id FROM (
    SELECT entry.number, record.id FROM (
        SELECT number, tenant, thread, topic, row_number() OVER (PARTITION BY tenant, thread, topic ORDER BY number DESC) AS place
        FROM kept) entry
    JOIN (
        SELECT r.id, r.tenant, r.thread, j.name AS topic,
            row_number() OVER (PARTITION BY r.tenant, r.thread, j.name ORDER BY j.at DESC, j.id DESC) AS place
        FROM records j JOIN runs r ON r.number = j.id >> 32 WHERE j.kind = 'kept' AND r.thread IS NOT NULL) record
    USING (tenant, thread, topic, place)) found
WHERE kept.number = found.number;

-- A thread's next run must know of the effects that its runs have left in doubt: see `core/effects/doubts.py`.
INSERT INTO kept (tenant, thread, topic, value, marks)
SELECT tenant, thread, 'runs with doubts', json_quote(id), '[]' FROM runs WHERE thread IS NOT NULL AND number IN (
    SELECT id >> 32 FROM records WHERE kind IN ('intent', 'effect') GROUP BY id >> 32, path HAVING sum(kind = 'effect') = 0)
ORDER BY number;

-- Threads come from the owners of pruned runs, then from the runs, and last from what pruned runs have kept.
INSERT INTO thread_callers
SELECT json_extract(s.key, '$[1]'), json_extract(s.key, '$[0]'), caller.value
FROM shared s, json_each(s.value) caller WHERE s.space = 'owners'
UNION SELECT thread, tenant, owner FROM runs WHERE thread IS NOT NULL AND owner IS NOT NULL;
INSERT INTO threads (thread, tenant, owner, active_at)
SELECT json_extract(key, '$[1]'), json_extract(key, '$[0]'), json_extract(value, '$[0]'), 0
FROM shared WHERE space = 'owners';
INSERT INTO threads (thread, tenant, owner, active_at)
SELECT thread, tenant, owner, (SELECT at / 1e6 FROM records j WHERE j.id < (number + 1) << 32 ORDER BY j.id DESC)
FROM runs WHERE thread IS NOT NULL ORDER BY number
ON CONFLICT (thread, tenant) DO UPDATE SET active_at = max(active_at, excluded.active_at);
INSERT OR IGNORE INTO threads (thread, tenant, owner, active_at) SELECT DISTINCT thread, tenant, NULL, 0 FROM kept WHERE substr(thread, 1, 1) <> char(10);
DELETE FROM shared WHERE space = 'owners';

-- This says for whom each run has written: itself, or the first source of a fork.
CREATE TEMP VIEW writers AS
SELECT number, id, tenant, coalesce(owner, source_owner) AS owner,
    coalesce(thread, iif(substr(source_thread_key, 1, 1) = char(10), NULL, source_thread_key)) AS thread
FROM runs;

-- A `once` claim is never erased, so its result and its run's id move to a value of their own that can be.
INSERT INTO shared
SELECT 'once results', key, json_remove(value, '$.state', '$.undone'), json_extract(key, '$[0]'), h.owner, h.thread, NULL
FROM shared LEFT JOIN writers h ON h.id = json_extract(value, '$.run') AND h.tenant = json_extract(key, '$[0]')
WHERE space = 'once' AND json_type(value, '$.result') = 'text';
UPDATE shared SET value = json_set(json_remove(value, '$.result'), '$.run', substr(sha256(json_extract(value, '$.run')), 1, 16))
WHERE space = 'once' AND json_type(value, '$.result') = 'text';

-- A note's space is `memory:[name, tenant, [user] or [], per_agent]`, and its key is its id.
-- Its thread is that of the latest run whose journal shows the note being saved, by a tool or by `add`.
CREATE TEMP TABLE saves AS
SELECT substr(j.value, iif(j.value GLOB '"*', 11, 8), 12) AS note, j.name AS step, h.*
FROM records j CROSS JOIN writers h ON h.number = j.id >> 32
WHERE j.kind = 'step' AND ((j.name GLOB 'save_*' AND j.value GLOB '"Saved as *') OR (j.name GLOB '*.add' AND j.value GLOB '{"id":"*'));
CREATE INDEX temp.saves_by_note ON saves (note);
UPDATE shared SET tenant = json_extract(substr(space, 8), '$[1]'), owner = json_extract(substr(space, 8), '$[2][0]'),
    expires_at = (julianday(json_extract(value, '$.note.expires_at')) - julianday('1970-01-01')) * 86400
WHERE space GLOB 'memory:*';
UPDATE shared SET (owner, thread) = (found.owner, found.thread) FROM (
    SELECT n.rowid AS target, s.owner, s.thread, max(s.number)
    FROM shared n CROSS JOIN saves s ON s.note = n.key AND s.tenant = n.tenant
    WHERE n.space GLOB 'memory:*' AND (s.owner IS n.owner OR json_array_length(substr(n.space, 8), '$[2]') = 0)
        AND s.step IN ('save_' || json_extract(substr(n.space, 8), '$[0]'), json_extract(substr(n.space, 8), '$[0]') || '.add')
    GROUP BY n.rowid) found
WHERE shared.rowid = found.target;
DROP TABLE saves;
DROP VIEW writers;

-- These never fire, but a process of format 1 cannot compile them: see `GUARD`. Every write that it could make
-- without a lease meets one, and its whole transaction is rolled back.
CREATE TRIGGER guard_submit BEFORE INSERT ON runs WHEN 0
BEGIN SELECT "this store now has format 2, so stop this process and upgrade Sennit"(); END;
CREATE TRIGGER guard_lease BEFORE UPDATE OF epoch, status ON runs WHEN 0
BEGIN SELECT "this store now has format 2, so stop this process and upgrade Sennit"(); END;
CREATE TRIGGER guard_delete BEFORE DELETE ON runs WHEN 0
BEGIN SELECT "this store now has format 2, so stop this process and upgrade Sennit"(); END;
CREATE TRIGGER guard_signal BEFORE INSERT ON inbox WHEN 0
BEGIN SELECT "this store now has format 2, so stop this process and upgrade Sennit"(); END;
CREATE TRIGGER guard_forget BEFORE DELETE ON kept WHEN 0
BEGIN SELECT "this store now has format 2, so stop this process and upgrade Sennit"(); END;
CREATE TRIGGER guard_share BEFORE INSERT ON shared WHEN 0
BEGIN SELECT "this store now has format 2, so stop this process and upgrade Sennit"(); END;
CREATE TRIGGER guard_unshare BEFORE DELETE ON shared WHEN 0
BEGIN SELECT "this store now has format 2, so stop this process and upgrade Sennit"(); END;

-- Blobs: see `journal/blobs.py`. A hold's `until` is null once its holder has been seen to exist.
CREATE TABLE blob_chunks (
    tenant TEXT NOT NULL, sha256 TEXT NOT NULL, number INTEGER NOT NULL, data BLOB NOT NULL,
    PRIMARY KEY (tenant, sha256, number));
CREATE TABLE blob_holds (
    tenant TEXT NOT NULL, sha256 TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, space TEXT NOT NULL,
    until REAL, PRIMARY KEY (tenant, sha256, kind, name, space));
CREATE INDEX blob_holds_by_holder ON blob_holds (kind, name);
CREATE INDEX blob_holds_due ON blob_holds (until) WHERE until IS NOT NULL;
-- The blobs that have lost a hold, so that the collector need not look at any other.
CREATE TABLE blob_releases (tenant TEXT NOT NULL, sha256 TEXT NOT NULL);
CREATE TRIGGER note_release AFTER DELETE ON blob_holds
BEGIN INSERT INTO blob_releases VALUES (old.tenant, old.sha256); END;
CREATE TRIGGER drop_holds_of_run AFTER DELETE ON runs
BEGIN DELETE FROM blob_holds WHERE kind = 'run' AND name = old.id; END;
CREATE TRIGGER drop_holds_of_thread AFTER DELETE ON threads
BEGIN DELETE FROM blob_holds WHERE kind = 'thread' AND name = old.thread AND tenant = old.tenant; END;
CREATE TRIGGER drop_holds_of_shared AFTER DELETE ON shared
BEGIN DELETE FROM blob_holds WHERE kind = 'shared' AND name = old.key AND space = old.space; END;

-- The keyword index: see `journal/search.py`. The rowid of `index_terms` is an entry's id.
CREATE TABLE index_collections (number INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, revision TEXT NOT NULL);
CREATE TABLE index_entries (
    id INTEGER PRIMARY KEY, collection INTEGER NOT NULL, part TEXT NOT NULL, number INTEGER NOT NULL, terms TEXT NOT NULL);
CREATE INDEX index_entries_by_part ON index_entries (collection, part);
CREATE VIRTUAL TABLE index_terms USING fts5(terms, content='', columnsize=0, detail=none, tokenize=ascii);
