-- Onceward schema, version 1

CREATE TABLE IF NOT EXISTS "onceward_records" (
  version bigint NOT NULL,
  written bigint NOT NULL,
  expires bigint,
  id      text COLLATE "C" PRIMARY KEY,
  state   text COLLATE "C" NOT NULL,
  data    bytea
) WITH (autovacuum_vacuum_scale_factor = 0.05);

CREATE INDEX IF NOT EXISTS onceward_records_open ON "onceward_records" (state, id) WHERE state = 'running' OR state = 'unknown';

CREATE INDEX IF NOT EXISTS onceward_records_expires ON "onceward_records" (expires) WHERE expires IS NOT NULL;

-- Makes a batch of conditional writes; an old version of 0 inserts. Returns the time of each
-- write that it made. If it left any out, it then returns the present row of those.
CREATE OR REPLACE FUNCTION onceward_records_write(
  ids text[], olds bigint[], versions bigint[], states text[], ttls bigint[], starts int[], sizes int[], blob bytea)
RETURNS TABLE (o_id text, o_version bigint, o_state text, o_written bigint, o_expires bigint, o_data bytea, o_now bigint)
LANGUAGE plpgsql
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '200ms'
AS $$
DECLARE
  made text[] := '{}';
  inserts int := cardinality(array_positions(olds, 0::bigint));
BEGIN
  IF current_setting('synchronous_commit') = 'off' THEN
    PERFORM set_config('synchronous_commit', 'on', true);
  END IF;
  IF inserts > 0 THEN
    FOR o_id, o_written IN
      INSERT INTO "onceward_records" (id, version, state, written, expires, data)
      SELECT ids[n], versions[n], states[n], at, at + ttls[n], substring(blob FROM starts[n] FOR sizes[n])
      FROM (SELECT n, (date_part('epoch', clock_timestamp()) * 1000000)::bigint AS at FROM unnest(array_positions(olds, 0::bigint)) n
            WHERE pg_try_advisory_xact_lock(hashtextextended(ids[n], '"onceward_records"'::regclass::oid::bigint))) i
      ON CONFLICT DO NOTHING
      RETURNING id, written
    LOOP
      made := made || o_id;
      RETURN NEXT;
    END LOOP;
    inserts := inserts - cardinality(made);
  END IF;
  IF cardinality(made) < cardinality(ids) THEN
    FOR o_id, o_written IN
      UPDATE "onceward_records" r
      SET version = versions[n], state = states[n], data = substring(blob FROM starts[n] FOR sizes[n]),
          written = greatest(at, r.written + 1), expires = greatest(at, r.written + 1) + ttls[n]
      FROM (SELECT n, (date_part('epoch', clock_timestamp()) * 1000000)::bigint AS at, (SELECT ctid FROM "onceward_records" WHERE id = ids[n]) AS place
            FROM generate_series(1, cardinality(ids)) n
            WHERE CASE WHEN olds[n] = 0 AND (inserts = 0 OR ids[n] = ANY (made)) THEN false
                  ELSE pg_try_advisory_xact_lock(hashtextextended(ids[n], '"onceward_records"'::regclass::oid::bigint)) END) i
      WHERE r.ctid = place AND olds[n] = CASE WHEN r.expires <= at THEN 0 ELSE r.version END
      RETURNING r.id, r.written
    LOOP
      made := made || o_id;
      RETURN NEXT;
    END LOOP;
  END IF;
  IF cardinality(made) < cardinality(ids) THEN
    RETURN QUERY
      SELECT i, coalesce(r.version, 0), coalesce(r.state, ''), coalesce(r.written, 0), r.expires, r.data, (date_part('epoch', clock_timestamp()) * 1000000)::bigint
      FROM unnest(ids) i LEFT JOIN LATERAL (SELECT * FROM "onceward_records" WHERE id = i LIMIT 1) r ON true
      WHERE i <> ALL (made);
  END IF;
END
$$;

-- Takes a key for the rest of the transaction, unless it is present or another holds it.
-- Returns the row as it was.
CREATE OR REPLACE FUNCTION onceward_records_claim(
  new_id text, new_version bigint, new_state text, ttl bigint, new_data bytea, must_store boolean,
  OUT o_version bigint, OUT o_state text, OUT o_written bigint, OUT o_expires bigint, OUT o_data bytea,
  OUT o_now bigint, OUT held boolean, OUT stored boolean, OUT at bigint)
LANGUAGE plpgsql
SET enable_seqscan = off
AS $$
DECLARE
  -- At the higher levels a read can miss a row committed since the transaction began.
  -- An insert cannot: it fails, and the transaction starts over.
  insert_first boolean := must_store OR current_setting('transaction_isolation') <> 'read committed';
BEGIN
  held := pg_try_advisory_xact_lock(hashtextextended(new_id, '"onceward_records"'::regclass::oid::bigint));
  stored := false;
  o_now := (date_part('epoch', clock_timestamp()) * 1000000)::bigint;
  at := o_now;
  IF held AND insert_first THEN
    INSERT INTO "onceward_records" (id, version, state, written, expires, data)
    VALUES (new_id, new_version, new_state, at, at + ttl, new_data) ON CONFLICT DO NOTHING;
    stored := FOUND;
  END IF;
  IF NOT stored THEN
    SELECT version, state, written, expires, data INTO o_version, o_state, o_written, o_expires, o_data
    FROM "onceward_records" WHERE id = new_id;
  END IF;
  IF o_version IS NULL THEN
    o_version := 0;
    o_state := '';
    o_written := 0;
    held := held AND stored = insert_first;
  ELSIF held AND (o_version = 0 OR o_expires <= o_now) THEN
    at := greatest(o_now, o_written + 1);
    UPDATE "onceward_records" SET version = new_version, state = new_state, written = at, expires = at + ttl, data = new_data
    WHERE id = new_id AND written = o_written;
    stored := FOUND;
    held := stored;
  ELSE
    held := false;
  END IF;
  IF held AND current_setting('synchronous_commit') = 'off' THEN
    PERFORM set_config('synchronous_commit', 'on', true);
  END IF;
END
$$;

CREATE TABLE IF NOT EXISTS onceward_records_schema (version integer PRIMARY KEY);

INSERT INTO onceward_records_schema VALUES (1) ON CONFLICT DO NOTHING;
