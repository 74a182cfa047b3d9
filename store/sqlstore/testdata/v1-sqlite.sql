-- Onceward schema, version 1

CREATE TABLE IF NOT EXISTS "onceward_records" (
  id      TEXT NOT NULL PRIMARY KEY,
  version INTEGER NOT NULL,
  state   TEXT NOT NULL,
  written INTEGER NOT NULL,
  expires INTEGER,
  data    BLOB
);

CREATE INDEX IF NOT EXISTS onceward_records_open ON "onceward_records" (state, id) WHERE state = 'running' OR state = 'unknown';

CREATE INDEX IF NOT EXISTS onceward_records_expires ON "onceward_records" (expires) WHERE expires IS NOT NULL;

CREATE TABLE IF NOT EXISTS onceward_records_schema (version INTEGER PRIMARY KEY);

INSERT OR IGNORE INTO onceward_records_schema VALUES (1);
