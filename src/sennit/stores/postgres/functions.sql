-- These are the rules for writes in today's format. They are installed after the numbered scripts, at every upgrade.
-- Every write is one call of `write_group`, so a client that freezes or vanishes never holds a lock.
-- Two columns of `runs` have their names from format 1:
-- `line` is the hash of a run's tenant and thread key, so a run with no thread counts as a thread of its own.
-- Whoever changes a run holds the advisory lock with that number.
-- `tell_at` is when a scheduler, such as Temporal, must next be notified that the run has work.

CREATE OR REPLACE FUNCTION append(run runs, new jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO records
    SELECT run.number, (r->0)::int, r->>1, r->>2, r->>3, (r->4)::bigint, (r->5)::bigint, (r->>6)::int, r->>7, r->>8,
        decode(r->>9, 'hex')
    FROM jsonb_array_elements(new) r;
END $$;

CREATE OR REPLACE FUNCTION enqueue(run runs) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    last bigint := (SELECT max(turn) FROM runs WHERE line = run.line AND turn IS NOT NULL);
    ready float8 := CASE WHEN last IS NULL THEN moment() END;
BEGIN
    UPDATE runs SET status = 'queued', wake_at = NULL, ended_at = NULL, error_type = NULL,
        turn = coalesce(last, 0) + 1, due = ready, tell_at = ready
    WHERE number = run.number;
END $$;

-- Move a queued run out of its tenant's backlog, with the runs that it must wait for on its thread.
CREATE OR REPLACE FUNCTION mark_replied(run runs) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE runs SET replied = true WHERE line = run.line AND status = 'queued' AND NOT replied
        AND turn <= (SELECT turn FROM runs WHERE number = run.number);
END $$;

-- `its_thread` is locked, unless the run has no thread and a new id, so that nobody else can know of it.
CREATE OR REPLACE FUNCTION insert_run(op jsonb, its_thread bigint) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    timer float8 := op->>'wake_at';
    last bigint := (SELECT max(turn) FROM runs WHERE line = its_thread AND turn IS NOT NULL);
    ready float8 := CASE WHEN last IS NULL AND timer IS NULL THEN moment() END;
    run runs;
BEGIN
    INSERT INTO runs (id, name, tenant, thread, owner, priority, status, turn, due, wake_at, tell_at,
        id_is_chosen, started_at, parent, forked_from, first_source, source_thread_key, source_owner,
        root_thread, continues, events_after)
    VALUES (op->>'id', op->>'name', op->>'tenant', op->>'thread', op->>'owner', (op->'priority')::int, op->>'status',
        CASE WHEN timer IS NULL THEN coalesce(last, 0) + 1 END, ready, timer,
        CASE WHEN timer IS NULL THEN ready ELSE moment() END, (op->'id_is_chosen')::bool, (op->'started_at')::float8,
        op->>'parent', op->>'forked_from', op->>'first_source',
        op->>'source_thread_key', op->>'source_owner', op->>'root_thread', op->>'continues',
        coalesce((op->'events_after')::bigint, (SELECT max(number) FROM events), 0))
    RETURNING * INTO run;
    PERFORM append(run, op->'records');
    INSERT INTO run_words VALUES (run.number, op->>'words');
    IF run.thread IS NOT NULL THEN
        INSERT INTO threads VALUES (run.thread, run.tenant, run.owner, (op->'records'->-1->4)::float8 / 1e6)
        ON CONFLICT (thread, tenant) DO UPDATE SET active_at = greatest(threads.active_at, excluded.active_at);
        INSERT INTO thread_callers SELECT run.thread, run.tenant, run.owner WHERE run.owner IS NOT NULL
        ON CONFLICT DO NOTHING;
    END IF;
    RETURN jsonb_build_object('due', ready, 'events_after', run.events_after);
END $$;

CREATE OR REPLACE FUNCTION submit(op jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    its_thread bigint := hash(op->'locks'->>0);
    head runs := (SELECT r FROM runs r WHERE line = its_thread AND turn IS NOT NULL ORDER BY turn DESC LIMIT 1);
BEGIN
    IF EXISTS (SELECT FROM runs WHERE id = op->>'id') THEN
        RETURN '{"exists": true}';
    ELSIF EXISTS (SELECT FROM tombstones WHERE hash = decode(op->>'tombstone', 'hex')) THEN
        RETURN '{"used": true}';
    ELSIF (op->'if_own')::bool
        AND EXISTS (SELECT FROM threads WHERE thread = op->>'thread' AND tenant = op->>'tenant' AND (is_hidden OR NOT EXISTS (
            SELECT FROM thread_callers WHERE thread = op->>'thread' AND tenant = op->>'tenant' AND caller = op->>'owner')))
    THEN
        RETURN '{"taken": true}';
    ELSIF (op->'if_idle')::bool AND head.id IS NOT NULL THEN
        RETURN jsonb_build_object('busy', head.id);
    ELSIF op ? 'latest' THEN
        IF op->>'latest' IS DISTINCT FROM (
            SELECT id FROM runs WHERE thread = op->>'thread' AND tenant = op->>'tenant' ORDER BY number DESC LIMIT 1)
        THEN
            RETURN '{"moved": true}';
        END IF;
        PERFORM signal((SELECT r FROM runs r WHERE id = key), op->'cancel')
        FROM jsonb_array_elements_text(op->'cancels') key WHERE EXISTS (SELECT FROM runs WHERE id = key);
        INSERT INTO kept (tenant, thread, topic, value, marks, writer)
        VALUES (op->>'tenant', op->>'thread', op->'entry'->>0, op->'entry'->>1, op->'entry'->>2, op->>'id');
    END IF;
    RETURN insert_run(op, its_thread);
END $$;

-- A scheduler that has not acted five seconds after a lease has ended is notified again.
CREATE OR REPLACE FUNCTION extend(run runs, op jsonb, new_epoch bigint) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    ends float8 := moment() + (op->'lease')::float8;
BEGIN
    UPDATE runs SET status = 'running', epoch = new_epoch, due = ends, tell_at = ends + 5 WHERE number = run.number;
    RETURN jsonb_build_array(run.id, new_epoch);
END $$;

CREATE OR REPLACE FUNCTION wake(op jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    its_thread bigint := op->'thread_hash';
    run runs;
BEGIN
    FOR run IN SELECT * FROM runs WHERE line = its_thread AND tell_at IS NOT NULL ORDER BY wake_at LOOP
        EXIT WHEN (run.wake_at <= (op->'now')::float8) IS NOT TRUE;
        PERFORM enqueue(run);
    END LOOP;
    RETURN 'true';
END $$;

-- A run whose lease has run out may still be held by the very worker that asks. So the reply only names it,
-- and it is taken when the worker asks again with that name as `orphan`.
CREATE OR REPLACE FUNCTION claim(op jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    its_thread bigint := op->'thread_hash';
    clock float8 := moment();
    run runs;
BEGIN
    PERFORM wake(op);
    IF op->>'most' IS NOT NULL THEN
        IF (SELECT count(*) FROM runs WHERE status = 'running' AND (due > clock OR op->'held' ? id)) >= (op->'most')::int THEN
            RETURN NULL;
        END IF;
    END IF;
    run := (SELECT r FROM runs r WHERE line = its_thread AND turn IS NOT NULL ORDER BY turn LIMIT 1);
    IF (run.due <= moment() AND op->'names' ? run.name) IS NOT TRUE THEN
        RETURN NULL;
    ELSIF run.status = 'running' AND run.id IS DISTINCT FROM op->>'orphan' THEN
        RETURN jsonb_build_object('orphan', run.id);
    END IF;
    IF op->>'most_per_tenant' IS NOT NULL THEN
        IF (SELECT count(*) FROM runs WHERE status = 'running' AND tenant = run.tenant
            AND (due > clock OR op->'held' ? id)) >= (op->'most_per_tenant')::int
        THEN
            RETURN NULL;
        END IF;
    END IF;
    -- Waiting for this lock could deadlock, and whoever has it is moving the same queue to the back.
    IF pg_try_advisory_xact_lock(2 + run.replied::int, hashtext(run.tenant)) THEN
        INSERT INTO queues VALUES (run.tenant, run.replied)
        ON CONFLICT (tenant, replied) DO UPDATE SET served = excluded.served;
    END IF;
    RETURN extend(run, op, run.epoch + 1);
END $$;

-- A child names its parent by the public id, which has one of two keys: see `journal/run_ids.py`.
CREATE OR REPLACE FUNCTION parent_of(child runs) RETURNS runs LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT r FROM runs r WHERE id IN (child.parent, child.parent || chr(31) || child.tenant) AND tenant = child.tenant);
END $$;

-- Send one of the signals that `Signal.is_notice` describes.
CREATE OR REPLACE FUNCTION send_notice(run runs, kind text, value text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM signal(run, jsonb_build_object(
        'kind', kind, 'question', '', 'value', value, 'wakes', '["waiting"]'::jsonb, 'is_reply', kind <> 'ended'))
    WHERE run.id IS NOT NULL;
END $$;

-- This also stores the usage in `run`, since each update of a run's row is costly.
CREATE OR REPLACE FUNCTION release(run runs, op jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    new_status text := op->'release'->>0;
    timer float8 := op->'release'->>1;
    seen bigint := op->'release'->2;
    successor text := op->'release'->>4;
    tallied text := CASE WHEN op ? 'tallies' THEN new_status END;
    clock float8 := moment();
BEGIN
    IF new_status = 'queued' THEN
        UPDATE runs SET status = 'queued', epoch = epoch + 1, due = clock, tell_at = clock, tallied_as = tallied,
            usage = run.usage, cost = run.cost, tokens = run.tokens
        WHERE number = run.number;
        RETURN;
    END IF;
    UPDATE runs SET status = new_status, wake_at = timer, epoch = epoch + 1, due = NULL, turn = NULL, replied = false,
        tell_at = CASE WHEN timer IS NOT NULL THEN clock END, tallied_as = tallied, error_type = op->'release'->>3,
        is_continued = successor IS NOT NULL, usage = run.usage, cost = run.cost, tokens = run.tokens,
        ended_at = CASE WHEN new_status IN ('done', 'failed', 'cancelled') THEN
            (SELECT at::float8 / 1e6 FROM records r WHERE r.run = release.run.number ORDER BY seq DESC LIMIT 1) END
    WHERE number = run.number;
    IF run.thread IS NOT NULL THEN
        UPDATE runs SET due = clock, tell_at = clock WHERE due IS NULL
            AND number = (SELECT number FROM runs WHERE line = run.line AND turn IS NOT NULL ORDER BY turn LIMIT 1);
    END IF;
    IF successor IS NOT NULL THEN
        UPDATE inbox i SET run = (SELECT number FROM runs WHERE id = successor)
        WHERE i.run = release.run.number AND kind IN ('message', 'cancel', 'resume');
    ELSIF run.parent IS NOT NULL AND new_status <> 'waiting' THEN
        PERFORM send_notice(parent_of(run), 'ended', coalesce(run.continues, run.id));
    END IF;
    IF new_status IN ('done', 'cancelled') THEN
        DELETE FROM inbox i WHERE i.run = release.run.number AND kind <> 'message';
        DELETE FROM waits w WHERE w.run = release.run.number;
        UPDATE questions q SET state = 'withdrawn' WHERE q.run = release.run.number AND state = 'open';
    ELSIF EXISTS (SELECT FROM inbox i WHERE i.run = release.run.number AND number > seen
        AND (new_status = 'waiting' OR kind NOT IN ('published', 'ended')))
    THEN
        PERFORM enqueue(run);
        IF EXISTS (SELECT FROM inbox i WHERE i.run = release.run.number AND number > seen
            AND kind NOT IN ('resume', 'ended') AND (new_status = 'waiting' OR kind <> 'published'))
        THEN
            PERFORM mark_replied(run);
        END IF;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION share(its_space text, its_key text, new text, tags jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF new IS NULL THEN
        DELETE FROM shared WHERE space_id = digest(its_space) AND key_id = digest(its_key);
    ELSE
        INSERT INTO shared VALUES (its_space, its_key, new) ON CONFLICT (space_id, key_id) DO UPDATE SET value = new;
    END IF;
    IF tags <> 'null' THEN
        UPDATE shared SET (tenant, owner, thread, expires_at) = (tags->>0, tags->>1, tags->>2, (tags->>3)::float8)
        WHERE space_id = digest(its_space) AND key_id = digest(its_key);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION store_batch(run runs, op jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    its_number bigint := run.number;
    its_epoch bigint := op->'lease';
    last jsonb := op->'records'->-1;
    needs_entry bool := op ? 'release' OR last IS NULL;
    item jsonb;
BEGIN
    -- A batch that is sent again is known by its entry in `batches`, or else by its last record.
    IF needs_entry AND (op ? 'release' OR run.epoch = its_epoch) THEN
        IF EXISTS (SELECT FROM batches b WHERE b.run = its_number AND epoch = its_epoch AND id = (op->'batch')::bigint) THEN
            RETURN 'true';
        END IF;
    END IF;
    IF run.epoch <> its_epoch THEN
        RETURN NULL;
    ELSIF needs_entry THEN
        INSERT INTO batches VALUES (its_number, its_epoch, (op->'batch')::bigint)
        ON CONFLICT ON CONSTRAINT batches_pkey DO UPDATE SET id = excluded.id;
    ELSIF EXISTS (
        SELECT FROM records r WHERE r.run = its_number AND seq = (last->0)::int AND hash = decode(last->>9, 'hex'))
    THEN
        RETURN 'true';
    END IF;
    PERFORM append(run, op->'records');
    IF op ?| '{consumed, asked, withdrawn, cleared, kept, shared, submitted, waits}' THEN
        DELETE FROM inbox i WHERE i.run = its_number
            AND number = ANY (ARRAY(SELECT jsonb_array_elements(op->'consumed')::bigint));
        FOR item IN SELECT jsonb_array_elements(op->'withdrawn') LOOP
            UPDATE questions SET state = 'withdrawn' WHERE id = item->>0 AND state = 'open';
        END LOOP;
        FOR item IN SELECT jsonb_array_elements(op->'asked') LOOP
            CONTINUE WHEN EXISTS (SELECT FROM inbox i WHERE i.run = its_number AND question = item->>0);
            INSERT INTO questions (id, run, role, expires_at, asked, state)
            VALUES (item->>0, its_number, item->>2, (item->>3)::float8, item->>4, 'open')
            ON CONFLICT (id) DO UPDATE
            SET (role, expires_at, asked, state) = (excluded.role, excluded.expires_at, excluded.asked, 'open'),
                (answered_at, answered_by, answered_by_name) = (0, NULL, NULL);
        END LOOP;
        FOR item IN SELECT jsonb_array_elements(op->'cleared') LOOP
            DELETE FROM kept WHERE thread = coalesce(run.thread, E'\n' || run.id) AND tenant = run.tenant
                AND digest(topic) = digest(item->>0);
        END LOOP;
        INSERT INTO kept (tenant, thread, topic, value, marks, writer)
        SELECT run.tenant, coalesce(run.thread, E'\n' || run.id), k->>0, k->>1, k->>2, run.id
        FROM jsonb_array_elements(op->'kept') k;
        PERFORM share(s->>0, s->>1, s->>2, s->3) FROM jsonb_array_elements(op->'shared') s;
        PERFORM insert_run(new, CASE WHEN new ? 'thread' THEN run.line END) FROM jsonb_array_elements(op->'submitted') new;
        FOR item IN SELECT jsonb_array_elements(op->'waits') LOOP
            DELETE FROM waits w WHERE w.run = its_number AND name = item->>0;
            INSERT INTO waits SELECT its_number, run.tenant, item->>0, item->>1 WHERE item->>1 IS NOT NULL;
        END LOOP;
    END IF;
    IF op ? 'usage' THEN
        run.usage := op->>'usage';
        run.cost := (op->'spent'->0)::float8;
        run.tokens := (op->'spent'->1)::bigint;
        IF NOT op ? 'release' THEN
            UPDATE runs SET usage = run.usage, cost = run.cost, tokens = run.tokens WHERE number = its_number;
        END IF;
    END IF;
    IF op ? 'tallies' THEN
        DELETE FROM tallies t WHERE t.run = its_number;
        INSERT INTO tallies
        SELECT its_number, t->>0, t->>1, (t->2)::bigint, (t->3)::bigint, (t->4)::bigint, (t->5)::float8, (t->6)::bigint,
            (t->7)::bigint, t->>8
        FROM jsonb_array_elements(op->'tallies') t;
        IF NOT op ? 'release' THEN
            UPDATE runs SET tallied_as = nullif(status, 'running') WHERE number = its_number;
        END IF;
    END IF;
    IF op ? 'release' THEN
        PERFORM release(run, op);
        IF run.thread IS NOT NULL AND last IS NOT NULL THEN
            UPDATE threads SET active_at = greatest(active_at, (last->4)::float8 / 1e6)
            WHERE thread = run.thread AND tenant = run.tenant;
        END IF;
    END IF;
    RETURN 'true';
END $$;

CREATE OR REPLACE FUNCTION signal(run runs, op jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    IF run.status IN ('done', 'cancelled') THEN
        RETURN NULL;
    ELSIF op->>'question' <> '' THEN
        UPDATE questions SET state = op->>'kind', answered_at = (op->>'at')::float8, answered_by = op->>'by',
            answered_by_name = op->>'by_name'
        WHERE id = op->>'question' AND state = 'open';
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
    END IF;
    INSERT INTO inbox (run, kind, question, value, author)
    VALUES (run.number, op->>'kind', op->>'question', op->>'value', op->>'by');
    IF op->'wakes' ? run.status THEN
        PERFORM enqueue(run);
    END IF;
    IF (op->'is_reply')::bool AND (op->'wakes' ? run.status OR (run.status = 'queued' AND op->>'question' <> '')) THEN
        PERFORM mark_replied(run);
    END IF;
    RETURN 'true';
END $$;

-- This holds the lock on its tenant's events, as does a commit that begins a wait. So one sees the other.
CREATE OR REPLACE FUNCTION publish(op jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    event events;
BEGIN
    SELECT * INTO event FROM events WHERE tenant = op->>'tenant' AND id = op->>'id';
    IF event.expires_at > (op->'at')::float8 THEN
        RETURN 'false';
    END IF;
    DELETE FROM events WHERE number = event.number;
    INSERT INTO events (tenant, id, name, value, at, expires_at)
    VALUES (op->>'tenant', op->>'id', op->>'name', op->>'value', (op->'at')::float8, (op->'expires_at')::float8)
    RETURNING * INTO event;
    INSERT INTO unsent_notices SELECT r.id, event.number, event.name FROM waits w JOIN runs r ON r.number = w.run
    WHERE w.tenant = event.tenant AND w.name = event.name;
    RETURN 'true';
END $$;

CREATE OR REPLACE FUNCTION deliver(op jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    its_name text;
BEGIN
    FOR its_name IN WITH gone AS (DELETE FROM unsent_notices WHERE run = op->>'to' RETURNING name) SELECT DISTINCT * FROM gone
    LOOP
        PERFORM send_notice((SELECT r FROM runs r WHERE id = op->>'to'), 'published', its_name);
    END LOOP;
    RETURN 'true';
END $$;

CREATE OR REPLACE FUNCTION swap(op jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT value FROM shared WHERE space_id = digest(op->>'space') AND key_id = digest(op->>'key'))
        IS DISTINCT FROM op->>'old'
    THEN
        RETURN NULL;
    END IF;
    PERFORM share(op->>'space', op->>'key', op->>'new', op->'tags');
    RETURN 'true';
END $$;

-- Remove runs of one tenant and one family (see `family_of` in `stores/rules.py`), and return their numbers.
-- `runs` holds the number, epoch and tombstone of each.
CREATE OR REPLACE FUNCTION remove(op jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    going bigint[] := ARRAY(
        SELECT number FROM jsonb_array_elements(op->'runs') given JOIN runs ON number = (given->0)::bigint
        WHERE epoch = (given->1)::bigint AND turn IS NULL);
BEGIN
    IF (op->'if_unneeded')::bool THEN
        IF EXISTS (SELECT FROM runs WHERE source_thread_key = op->>'family' AND tenant = op->>'tenant'
            AND status NOT IN ('done', 'cancelled') AND number <> ALL (going))
        THEN
            RETURN '[]';
        ELSIF EXISTS (SELECT FROM runs WHERE thread = op->>'family' AND tenant = op->>'tenant'
            AND status NOT IN ('done', 'cancelled') AND number <> ALL (going))
        THEN
            going := ARRAY(SELECT number FROM runs WHERE number = ANY (going) AND (thread IS NULL OR is_continued));
        END IF;
    END IF;
    INSERT INTO tombstones
    SELECT decode(given->>2, 'hex') FROM jsonb_array_elements(op->'runs') given JOIN runs ON number = (given->0)::bigint
    WHERE id_is_chosen AND number = ANY (going) ON CONFLICT DO NOTHING;
    DELETE FROM records WHERE run = ANY (going);
    DELETE FROM questions WHERE run = ANY (going);
    DELETE FROM inbox WHERE run = ANY (going);
    DELETE FROM batches WHERE run = ANY (going);
    DELETE FROM tallies WHERE run = ANY (going);
    DELETE FROM waits WHERE run = ANY (going);
    DELETE FROM run_words WHERE run = ANY (going);
    DELETE FROM posts WHERE run = ANY (ARRAY(SELECT id FROM runs WHERE number = ANY (going)));
    DELETE FROM kept WHERE tenant = op->>'tenant'
        AND thread = ANY (ARRAY(SELECT E'\n' || id FROM runs WHERE number = ANY (going)));
    DELETE FROM runs WHERE number = ANY (going);
    RETURN to_jsonb(going);
END $$;

CREATE OR REPLACE FUNCTION forget(op jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM runs WHERE thread = op->>'thread' AND tenant = op->>'tenant') THEN
        RETURN NULL;
    END IF;
    DELETE FROM kept WHERE thread = op->>'thread' AND tenant = op->>'tenant';
    DELETE FROM shared WHERE thread = op->>'thread' AND tenant = op->>'tenant';
    DELETE FROM threads WHERE thread = op->>'thread' AND tenant = op->>'tenant';
    DELETE FROM thread_callers WHERE thread = op->>'thread' AND tenant = op->>'tenant';
    RETURN 'true';
END $$;

-- `names` holds the owner, and the range of the people behind the owner's key.
-- Set those of a thread's `title` and `is_hidden` that are given.
CREATE OR REPLACE FUNCTION update_thread(op jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    UPDATE threads SET title = CASE WHEN op ? 'title' THEN op->>'title' ELSE title END,
        is_hidden = coalesce((op->'is_hidden')::bool, is_hidden)
    WHERE thread = op->>'thread' AND tenant = op->>'tenant';
    RETURN to_jsonb(FOUND);
END $$;

CREATE OR REPLACE FUNCTION forget_owner(op jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    names jsonb := op->'names';
BEGIN
    WITH gone AS (
        DELETE FROM thread_callers WHERE tenant = op->>'tenant'
            AND (caller = names->>0 OR (caller >= names->>1 AND caller < names->>2)) RETURNING *)
    UPDATE threads t SET owner = NULL FROM gone WHERE (t.thread, t.tenant, t.owner) = (gone.thread, gone.tenant, caller);
    DELETE FROM shared WHERE tenant = op->>'tenant' AND (owner = names->>0 OR (owner >= names->>1 AND owner < names->>2));
    RETURN 'true';
END $$;

CREATE OR REPLACE FUNCTION forget_expired(op jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM shared WHERE expires_at <= (op->'now')::float8;
    DELETE FROM events WHERE expires_at <= (op->'now')::float8;
    RETURN 'true';
END $$;

CREATE OR REPLACE FUNCTION post(its_run runs, op jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    clock float8 := moment();
BEGIN
    INSERT INTO posts (run, origin, at, texts)
    VALUES (its_run.id, op->>'origin', clock, ARRAY(SELECT jsonb_array_elements_text(op->'texts')));
    DELETE FROM posts WHERE ctid = ANY (ARRAY(SELECT ctid FROM posts WHERE at < clock - 300 FOR UPDATE SKIP LOCKED));
    RETURN 'true';
END $$;

-- Reserve this thread's notification for five seconds, so that only one process signals Temporal.
-- The stamp that it returns shows later whether more has happened since.
CREATE OR REPLACE FUNCTION reserve_notification(its_thread bigint) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    stamp float8 := floor(moment()) + 6;
BEGIN
    UPDATE runs SET tell_at = stamp WHERE line = its_thread AND tell_at <= moment();
    RETURN CASE WHEN FOUND THEN to_jsonb(stamp) END;
END $$;

-- Note that the scheduler knows of this thread, and return the seconds until the thread has work.
-- In case it forgets, it is notified again of a run that stays overdue, ever more rarely.
CREATE OR REPLACE FUNCTION mark_notified(op jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    its_thread bigint := op->'thread_hash';
    clock float8 := moment();
BEGIN
    UPDATE runs SET tell_at = clock + 30 + abs(coalesce(due, wake_at) - clock)
    WHERE line = its_thread AND tell_at <= coalesce((op->>'stamp')::float8, clock + 6)
        AND (op->>'stamp' IS NULL OR tell_at = (op->>'stamp')::float8);
    RETURN (SELECT to_jsonb(min(coalesce(due - clock, wake_at - (op->'now')::float8)))
        FROM runs WHERE line = its_thread AND tell_at IS NOT NULL);
END $$;

-- Return the numbers of the locks that an operation needs.
CREATE OR REPLACE FUNCTION locks_of(op jsonb) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    run runs;
    locks bigint[] := ARRAY[(op->'thread_hash')::bigint];
BEGIN
    IF op ? 'run' OR op ? 'to' THEN
        SELECT * INTO run FROM runs WHERE id = coalesce(op->>'run', op->>'to');
        locks := locks || run.line;
        IF op ? 'release' AND run.parent IS NOT NULL THEN
            locks := locks || (parent_of(run)).line;
        END IF;
        IF op ? 'begins_wait' THEN
            locks := locks || hash(E'events\r' || run.tenant);
        END IF;
    END IF;
    IF op ? 'locks' THEN
        locks := locks || ARRAY(SELECT hash(jsonb_array_elements_text(op->'locks')));
    END IF;
    RETURN array_remove(locks, NULL);
END $$;

-- Do a group of operations in one transaction, and return what each gave. Null is a refusal.
-- One that names a `run` is refused unless the run exists, and is at `epoch` if that is given.
CREATE OR REPLACE FUNCTION write_group(ops jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    op jsonb;
    run runs;
    lock bigint;
    held bigint[] := '{}';
    results jsonb[] := '{}';
BEGIN
    -- Forgetting by tags changes rows whose locks it cannot name, so it waits until no other group is at work.
    IF jsonb_path_exists(ops, '$[*].do ? (@ starts with "forget")') THEN
        PERFORM pg_advisory_xact_lock(0, 0);
    ELSE
        PERFORM pg_advisory_xact_lock_shared(0, 0);
    END IF;
    -- All locks are taken first and in one order, so that groups cannot deadlock.
    FOR place IN 0 .. jsonb_array_length(ops) - 1 LOOP
        held := held || locks_of(ops->place);
    END LOOP;
    IF cardinality(held) > 1 THEN
        held := ARRAY(SELECT DISTINCT unnest(held) ORDER BY 1);
    END IF;
    FOREACH lock IN ARRAY held LOOP
        PERFORM pg_advisory_xact_lock(lock);
    END LOOP;
    FOR place IN 0 .. jsonb_array_length(ops) - 1 LOOP
        op := ops->place;
        IF op ? 'run' THEN
            SELECT * INTO run FROM runs WHERE id = op->>'run';
            IF NOT FOUND OR run.line <> ALL (held) OR run.epoch <> (op->'epoch')::bigint THEN
                results := results || 'null'::jsonb;
                CONTINUE;
            END IF;
        END IF;
        results := results || coalesce(CASE op->>'do'
            WHEN 'commit' THEN store_batch(run, op)
            WHEN 'submit' THEN submit(op)
            WHEN 'wake' THEN wake(op)
            WHEN 'claim' THEN claim(op)
            WHEN 'renew' THEN extend(run, op, run.epoch)
            WHEN 'signal' THEN signal(run, op)
            WHEN 'publish' THEN publish(op)
            WHEN 'deliver' THEN deliver(op)
            WHEN 'swap' THEN swap(op)
            WHEN 'delete' THEN remove(op)
            WHEN 'update_thread' THEN update_thread(op)
            WHEN 'forget' THEN forget(op)
            WHEN 'forget_owner' THEN forget_owner(op)
            WHEN 'forget_expired' THEN forget_expired(op)
            WHEN 'post' THEN post(run, op)
            WHEN 'reserve_notification' THEN reserve_notification((op->'thread_hash')::bigint)
            WHEN 'mark_notified' THEN mark_notified(op)
        END, 'null');
    END LOOP;
    RETURN to_jsonb(results);
END $$;

-- This is `write_group` for a group that is sent again whenever its connection breaks. A repeat gets the first reply, and
-- a group that arrives after its sender has gone on to the next one does nothing.
CREATE OR REPLACE FUNCTION write_once(its_sender uuid, its_number bigint, ops jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    last last_writes;
    given jsonb;
BEGIN
    -- A lock with two keys never collides with those of threads and shared values, which have one.
    PERFORM pg_advisory_xact_lock(1, hashtext(its_sender::text));
    SELECT * INTO last FROM last_writes WHERE sender = its_sender;
    IF last.number >= its_number THEN
        RETURN last.replies;
    END IF;
    given := write_group(ops);
    INSERT INTO last_writes VALUES (its_sender, its_number, moment(), given)
    ON CONFLICT (sender) DO UPDATE SET (number, at, replies) = (excluded.number, excluded.at, excluded.replies);
    IF last.sender IS NULL THEN
        DELETE FROM last_writes WHERE sender IN (SELECT sender FROM last_writes WHERE at < moment() - 3600 FOR UPDATE SKIP LOCKED);
    END IF;
    RETURN given;
END $$;
